package answer

import (
	"reflect"
	"testing"
)

var goldenAnswers = map[string]*Stored{
	"\x01\xc9\x01\x00\x03" + "\x08Location\x00\x01\x04/o/1" + "\x04Vary\x01\x02\x01a\x01b" + "\x03X-D\x00\x00" + "\x02ok": {
		Status: 201, Body: []byte("ok"),
		fields: []field{{"Location", false, []string{"/o/1"}}, {"Vary", true, []string{"a", "b"}}, {"X-D", false, nil}},
	},
	"\x01\x65\x01\x00\x00": {Status: 101, Gone: true, Body: []byte{}},
}

func TestAnswerGolden(t *testing.T) {
	for stored, want := range goldenAnswers {
		if got, err := Decode([]byte(stored)); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q decodes to %+v, %v", stored, got, err)
		}
		if got := string(want.Encode()); got != stored {
			t.Errorf("got %q, want %q", got, stored)
		}
		bad := []string{stored + "x", "\x02" + stored[1:]}
		for cut := range len(stored) {
			bad = append(bad, stored[:cut])
		}
		for _, text := range bad {
			if _, err := Decode([]byte(text)); err == nil {
				t.Errorf("%q was accepted", text)
			}
		}
	}
}

func FuzzDecodeAnswer(f *testing.F) {
	for stored := range goldenAnswers {
		f.Add([]byte(stored))
	}
	f.Add([]byte("\x01\xc8\x01\x00\xff\xff\xff\xff\xff\xff\xff\xff\x7f"))
	f.Fuzz(func(t *testing.T, stored []byte) {
		a, err := Decode(stored)
		if err != nil {
			return
		}
		if again, err := Decode(a.Encode()); err != nil || !reflect.DeepEqual(a, again) || a.Status < 100 || a.Status > 999 {
			t.Fatalf("%q was read as %+v, then %+v, %v", stored, a, again, err)
		}
	})
}
