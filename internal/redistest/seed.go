package redistest

import (
	"flag"
	"testing"
)

// Seed makes rapid draw the same cases on every run, unless -rapid.seed asks for
// others. Call it before t.Parallel.
func Seed(tb testing.TB) {
	tb.Helper()
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		if err := seed.Value.Set("1"); err != nil {
			tb.Fatal(err)
		}
	}
}
