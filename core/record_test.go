package core

import (
	"reflect"
	"strings"
	"testing"
)

const (
	goldenPrint = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
	goldenClaim = "019b5566-0000-7000-8000-000000000001"
	goldenTail  = goldenPrint + " " + goldenClaim + "\n"
)

var goldenRecords = map[string]record{
	"1 running 1 " + goldenTail:                {stateRunning, 1, goldenPrint, goldenClaim, nil},
	"1 failed 2 " + goldenTail:                 {stateFailed, 2, goldenPrint, goldenClaim, nil},
	"1 done 3 " + goldenTail + "3610a686hello": {stateDone, 3, goldenPrint, goldenClaim, []byte("hello")},
}

func TestRecordGolden(t *testing.T) {
	for stored, want := range goldenRecords {
		if got, err := decodeRecord(stored); err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%q decodes to %+v, %v", stored, got, err)
		}
		if got := want.encode(); got != stored {
			t.Errorf("got %q, want %q", got, stored)
		}
	}
}

func FuzzDecodeRecord(f *testing.F) {
	for stored := range goldenRecords {
		f.Add(stored)
		f.Add(stored[:len(stored)-1])
	}
	f.Fuzz(func(t *testing.T, stored string) {
		r, err := decodeRecord(stored)
		if err == nil && (!strings.HasPrefix(stored, r.encode()) || r.state == stateDone && r.encode() != stored) {
			t.Fatalf("%q was read as %q", stored, r.encode())
		}
	})
}
