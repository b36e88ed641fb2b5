package jsonscan

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strings"
	"testing"
)

var seeds = []string{
	`{"a":{"id":1}}`, `{"A":{"\u0049d":"x\n"}}`, `{"a":{"id":1},"a":{"id":2}}`, `{"a":{"id":1,"id":null}}`, `{"a":[{"id":1}]}`,
	` [ 1.0 , -2e3, true, "\\", {}, [] ] `, `7`, `"\ud800"`, "\"\xff\"", `{`, ``, `{"z":"` + strings.Repeat("z", 80) + `","y":{"b":1,"a":2}}`,
}

func decode(doc []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(doc))
	decoder.UseNumber()
	return value, decoder.Decode(&value)
}

const bom = "\uFEFF"

func lookupOne(doc []byte, path []string) (string, error) {
	matches, err := Check(doc).Lookup(path, Options{})
	if err != nil {
		return "", err
	}
	return matches[0].Value, nil
}

// What Lookup finds is what a handler finds with encoding/json.
func FuzzLookup(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, doc []byte) {
		got, err := lookupOne(doc, []string{"a", "id"})
		doc = bytes.TrimPrefix(doc, []byte(bom))
		if err != nil {
			return
		}
		var bound struct{ A struct{ ID json.RawMessage } }
		if err := json.Unmarshal(doc, &bound); err != nil {
			t.Fatalf("%q gave %q, but %v", doc, got, err)
		}
		if want, _ := decode(bound.A.ID); want != any(got) && want != any(json.Number(got)) {
			t.Fatalf("%q gave %q, not %q", doc, got, want)
		}
	})
}

// Two documents have one form exactly when they decode to one value.
func FuzzCanonical(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed), []byte(`{"a":{"id":1}}`))
	}
	f.Add([]byte(`[1,2]`), []byte(`[12]`))
	f.Add([]byte(`["1"]`), []byte(`[1]`))
	f.Add([]byte(`[[],[]]`), []byte(`[[[]]]`))
	f.Fuzz(func(t *testing.T, a, b []byte) {
		form, ok := Canonical(a)
		if !ok {
			return
		}
		value, _ := decode(a)
		if other, ok := Canonical(b); ok && bytes.Equal(form, other) {
			if otherValue, _ := decode(b); !reflect.DeepEqual(value, otherValue) {
				t.Fatalf("%q and %q have one form", a, b)
			}
		}
		respelled, _ := json.Marshal(value)
		if other, _ := Canonical(respelled); !bytes.Equal(form, other) && !bytes.Contains(respelled, []byte("\uFFFD")) {
			t.Fatalf("%q and %q have two forms", a, respelled)
		}
	})
}

func TestMalformedCharactersStayApart(t *testing.T) {
	a, _ := Canonical([]byte(`"\ud800"`))
	if b, _ := Canonical([]byte(`"\ud801"`)); bytes.Equal(a, b) {
		t.Errorf("both are %q", a)
	}
}
