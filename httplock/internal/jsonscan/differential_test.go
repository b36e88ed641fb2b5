package jsonscan

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
)

func agreesWithReference(t *testing.T, doc []byte) {
	t.Helper()
	form, ok := Canonical(doc)
	if want, wantOK := refCanonical(doc); ok != wantOK || ok && !bytes.Equal(form, want) {
		t.Fatalf("%.300q: got %.300q %v, want %.300q %v", doc, form, ok, want, wantOK)
	}
	byValueAgreesWithTree(t, doc)
	for _, path := range [][]string{{"a"}, {"a", "id"}, {"k"}, {"\uFFFD"}, {"\xff"}} {
		value, err := lookupOne(doc, path)
		if want, wantErr := refLookup(bytes.TrimPrefix(doc, []byte(bom)), path); value != want || !errors.Is(err, wantErr) {
			t.Fatalf("%.300q at %q: got %q %v, want %q %v", doc, path, value, err, want, wantErr)
		}
	}
}

func FuzzAgainstReference(f *testing.F) {
	for _, seed := range seeds {
		f.Add([]byte(seed))
	}
	for seed := range strings.FieldsSeq(`- -0 01 1. .1 1e 1E+2 1e-02 -1.5e3 +1 tru nul1 [1,] [,1] [1} {"a"} {"a":} {"a":1,} {1:2} {"a":1] [] ] 1,2 ""a "\x" "\u12g4" "\u12 "\ {"a":1,"a":"1"} {"a":"","a":null}`) {
		f.Add([]byte(seed))
	}
	f.Fuzz(agreesWithReference)
}

func TestDeepestNesting(t *testing.T) {
	for _, depth := range []int{9999, 10000, 10001} {
		agreesWithReference(t, []byte(strings.Repeat("[", depth)+strings.Repeat("]", depth)))
		agreesWithReference(t, []byte(strings.Repeat(`{"a":`, depth)+"1"+strings.Repeat("}", depth)))
		agreesWithReference(t, []byte(strings.Repeat(`{"a":[`, depth/2)+"{}"+strings.Repeat(`],"B":0}`, depth/2)))
	}
}

func TestGeneratedDocuments(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(1, 2))}
	for range 20_000 {
		doc := []byte(g.value(4))
		agreesWithReference(t, doc)
		const marks = "{}[]\",:\\ 0e-\x00"
		doc[g.IntN(len(doc))] = marks[g.IntN(len(marks))]
		agreesWithReference(t, doc)
	}
}

type generator struct{ *rand.Rand }

func (g generator) pick(choices ...string) string { return choices[g.IntN(len(choices))] }

func (g generator) text() string {
	text := `"`
	for range g.IntN(3) + g.IntN(2) {
		text += g.pick("a", "A", "id", "k", "\u212a", "é", "É", "ſ", "s", "_", ":", "{", "\xff", "\xe2\x82", "\uFFFD", "long prefix", "LONG PREFIX", strings.Repeat("z", 130),
			`\u0061`, `\u0000`, `\ufffd`, `\ud83d`, `\uDE00`, `\ud83d\ude00`, "😀", `\"`, `\\`, `\/`, `\b`, `\f`, `\n`, `\r`, `\t`)
	}
	return text + `"`
}

func (g generator) value(depth int) string {
	kind, space := g.IntN(5), g.pick("", "", " ", "\r\n\t")
	switch {
	case kind == 0:
		return g.pick("0", "-1.50", "2e9", "1e20", "-0", "true", "false", "null") + space
	case kind == 1 || depth == 0:
		return space + g.text()
	}
	items := make([]string, g.IntN(5))
	for i := range items {
		items[i] = g.value(depth - 1)
		if kind > 2 {
			items[i] = g.pick(g.text(), g.text(), g.text(), `"a"`, `"id"`) + space + ":" + items[i]
		}
	}
	if kind == 2 {
		return "[" + space + strings.Join(items, ",") + "]"
	}
	return "{" + space + strings.Join(items, ",") + "}"
}
