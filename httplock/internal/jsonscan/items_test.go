package jsonscan

import (
	"bytes"
	"encoding/json"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/internal/pattern"
)

// agreesWithBinding reports whether Lookup found values, which must then be those that a
// handler binds with encoding/json.
func agreesWithBinding(t *testing.T, doc []byte) bool {
	matches, err := Check(doc).Lookup([]string{"a", pattern.Each, "id"}, Options{All: true})
	var bound struct {
		A []struct{ ID json.RawMessage }
	}
	if err != nil || json.Unmarshal(bytes.TrimPrefix(doc, []byte(bom)), &bound) != nil { // as for an object with the member "*"
		return false
	}
	if len(matches) != len(bound.A) {
		t.Fatalf("%q gave %v", doc, matches)
	}
	for i, m := range matches {
		if want, _ := decode(bound.A[i].ID); want != any(m.Value) && want != any(json.Number(m.Value)) || !slices.Equal(m.Items, []int{i}) {
			t.Fatalf("%q gave %v for item %d, not %q", doc, m, i, want)
		}
	}
	second, err := lookupOne(doc, []string{"a", "1", "id"})
	if (err == nil) != (len(matches) > 1) || err == nil && second != matches[1].Value {
		t.Fatalf("%q gave %q, %v for item 1", doc, second, err)
	}
	return true
}

func FuzzLookupEach(f *testing.F) {
	for _, seed := range append(seeds, `{"a":[{"id":1},{"ID":"2"}],"A":[{"id":1},{"id":2}]}`, `{"a":{"*":{"id":1}}}`, `{"a":[]}`) {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, doc []byte) { agreesWithBinding(t, doc) })
}

func TestGeneratedCarts(t *testing.T) {
	g := generator{rand.New(rand.NewPCG(3, 4))}
	several := func(most int, one func() string) string {
		items := make([]string, 1+g.IntN(most))
		for i := range items {
			items[i] = one()
		}
		return strings.Join(items, ",")
	}
	member := func() string {
		return g.pick(`"id"`, `"id"`, `"ID"`, `"x"`) + ":" + g.pick("1", "1", `"1"`, "2", g.value(1))
	}
	item := func() string { return "{" + several(2, member) + "}" }
	list := func() string { return g.pick(`"a"`, `"A"`, `"b"`) + ":[" + several(3, item) + "]" }
	found := 0
	for range 20_000 {
		if agreesWithBinding(t, []byte("{"+several(3, list)+"}")) {
			found++
		}
	}
	if found < 1000 {
		t.Errorf("only %d carts had values", found)
	}
}
