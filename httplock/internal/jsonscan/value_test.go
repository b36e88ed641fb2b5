package jsonscan

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
)

// treeForm states CanonicalByValue's form plainly, but for numbers, which math/big checks.
func treeForm(c *refCanonicalizer) []byte {
	switch token := c.token(); token[0] {
	case '{':
		return objectForm(c)
	case '[':
		form := []byte("[")
		for c.peek() != ']' {
			form = append(form, treeForm(c)...)
		}
		return append(form, c.token()...)
	case '"':
		var alone refCanonicalizer
		alone.text(token)
		return alone.out
	default:
		form, _ := CanonicalByValue(token)
		return form
	}
}

func objectForm(c *refCanonicalizer) []byte {
	var members [][2]string
	for c.peek() != '}' {
		ahead := c.refScanner
		name := strings.Map(refFold, string(refUnquote(ahead.token())))
		members = append(members, [2]string{name, string(treeForm(c)) + string(treeForm(c))})
	}
	c.token()
	slices.SortStableFunc(members, func(a, b [2]string) int { return strings.Compare(a[0], b[0]) })
	form := []byte("{")
	for _, m := range members {
		form = append(form, m[1]...)
	}
	if form = append(form, '}'); len(form) > refMaxInline {
		sum := sha256.Sum256(form)
		return append([]byte("#"), sum[:]...)
	}
	return form
}

func byValueAgreesWithTree(t *testing.T, doc []byte) {
	t.Helper()
	form, ok := CanonicalByValue(doc)
	if ok != json.Valid(doc) || ok && !bytes.Equal(form, treeForm(&refCanonicalizer{refScanner: refScanner{doc: doc}})) {
		t.Fatalf("%.300q: got %.300q %v by value", doc, form, ok)
	}
	if len(form) > 22*(len(doc)+1)/5 {
		t.Fatalf("%.300q has a form of %d bytes", doc, len(form))
	}
}

func TestLargeObjectsByValue(t *testing.T) {
	for _, count := range []int{30, 1000, 20_000} {
		doc := []byte(`{"z":[` + strings.Repeat("1e20,", 10*count) + "0]")
		for i := range count {
			doc = fmt.Appendf(doc, `,"%c":%d.0`, "aBAbb"[i*i%7%5], i)
		}
		byValueAgreesWithTree(t, append(doc, '}'))
	}
}
