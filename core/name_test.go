package core_test

import (
	"net/url"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestNameGolden(t *testing.T) {
	equal(t, core.Name("order", "aZ09-_.@"), "order:aZ09-_.@")
	equal(t, core.Name("a:b", "{%} /é\x00", ""), "a%3Ab:%7B%25%7D%20%2F%C3%A9%00:")
}

// A name that can be read back into its parts cannot stand for other parts.
func TestDifferentPartsNeverGiveOneName(t *testing.T) {
	redistest.Seed(t)
	part := rapid.OneOf(rapid.StringOf(rapid.RuneFrom([]rune(":%3A{}a"))), rapid.Map(rapid.SliceOf(rapid.Byte()), func(b []byte) string { return string(b) }))
	rapid.Check(t, func(t *rapid.T) {
		parts := rapid.SliceOfN(part, 1, 4).Draw(t, "parts")
		name := core.Name(parts...)
		back := strings.Split(name, ":")
		for i := range back {
			back[i], _ = url.PathUnescape(back[i])
		}
		if !slices.Equal(back, parts) || strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > 'z' }) {
			t.Fatalf("%q gave %q", parts, name)
		}
	})
}
