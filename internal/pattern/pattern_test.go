package pattern

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// nameOf is Names where each placeholder has one value.
func nameOf(p Pattern, lookup func(*Placeholder) (string, error)) (string, error) {
	names, err := p.Names(func(ph *Placeholder) ([]Value, error) {
		value, err := lookup(ph)
		return []Value{{Value: value}}, err
	})
	return strings.Join(names, "\x00"), err
}

func TestDifferentValuesNeverGiveOneName(t *testing.T) {
	redistest.Seed(t)
	p, err := Parse("x:v{a}:{b}w", HTTP)
	if err != nil {
		t.Fatal(err)
	}
	value := rapid.SampledFrom([]string{"a", ":", "a:", ":a", "a:a", "%3A", "a%3A", "%253A", "w", "v", "{a}"})
	seen := map[string][2]string{}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			pair := [2]string{value.Draw(t, "a"), value.Draw(t, "b")}
			name, err := nameOf(p, func(ph *Placeholder) (string, error) { return pair[ph.Key[0]-'a'], nil })
			if other, ok := seen[name]; err != nil || ok && other != pair || name != core.Name("x", "v"+pair[0], pair[1]+"w") {
				t.Fatalf("%q and %q give %q, %v", pair, other, name, err)
			}
			seen[name] = pair
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"order:{id}", "{header:X-T|lower|hash}:a{json:a.b|int}b", "", "{", "}", "{}", "{a}{b}", "{:a}", "{a|}", "{{a}}", "::", "\x00{*}", "{json:a.*.b}:{json:a.*.0}:{form:c}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse(text, HTTP)
		if err != nil {
			return
		}
		asked := 0
		name, err := nameOf(p, func(*Placeholder) (string, error) { asked++; return "{:}", nil })
		if err == nil && (name == "" || asked != strings.Count(text, "{") || strings.Count(name, ":") != len(p)-1 || strings.ContainsAny(name, "{}\x00")) {
			t.Fatalf("%q gave %q from %d values", text, name, asked)
		}
	})
}
