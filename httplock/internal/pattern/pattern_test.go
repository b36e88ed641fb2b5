package pattern

import (
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestDifferentValuesNeverGiveOneName(t *testing.T) {
	redistest.Seed(t)
	p, err := Parse("x:v{a}:{b}w")
	if err != nil {
		t.Fatal(err)
	}
	value := rapid.SampledFrom([]string{"a", ":", "a:", ":a", "a:a", "%3A", "a%3A", "%253A", "w", "v", "{a}"})
	seen := map[string][2]string{}
	rapid.Check(t, func(t *rapid.T) {
		for range 20 {
			pair := [2]string{value.Draw(t, "a"), value.Draw(t, "b")}
			name, err := p.Name(func(ph *Placeholder) (string, error) { return pair[ph.Key[0]-'a'], nil })
			if other, ok := seen[name]; err != nil || ok && other != pair || name != core.Name("x", "v"+pair[0], pair[1]+"w") {
				t.Fatalf("%q and %q give %q, %v", pair, other, name, err)
			}
			seen[name] = pair
		}
	})
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"order:{id}", "{header:X-T|lower|hash}:a{json:a.b|int}b", "", "{", "}", "{}", "{a}{b}", "{:a}", "{a|}", "{{a}}", "::", "\x00{*}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse(text)
		if err != nil {
			return
		}
		asked := 0
		name, err := p.Name(func(*Placeholder) (string, error) { asked++; return "{:}", nil })
		if err == nil && (name == "" || asked != strings.Count(text, "{") || strings.Count(name, ":") != len(p)-1 || strings.ContainsAny(name, "{}\x00")) {
			t.Fatalf("%q gave %q from %d values", text, name, asked)
		}
	})
}
