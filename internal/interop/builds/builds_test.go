package builds

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/internal/redistest"
)

func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), program, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", program, args, err, out)
	}
	return string(out)
}

// build builds a program of this folder, with these flags of go mod edit applied to a copy of go.mod.
func build(t *testing.T, program string, edits ...string) string {
	dir := t.TempDir()
	binary, mod := filepath.Join(dir, program+".exe"), filepath.Join(dir, "go.mod")
	run(t, "cp", "../go.mod", "../go.sum", dir)
	run(t, "go", slices.Concat([]string{"mod", "edit", "-fmt"}, edits, []string{mod})...)
	run(t, "go", "build", "-mod=mod", "-modfile", mod, "-trimpath", "-ldflags=-s", "-o", binary, "./"+program)
	return binary
}

// buildReleased builds a program on the latest release.
func buildReleased(t *testing.T, program string) string {
	commit, err := os.ReadFile("../../../.ci/released")
	if err != nil {
		t.Fatal(err)
	}
	source, archive := t.TempDir(), filepath.Join(t.TempDir(), "release.tar")
	run(t, "git", "-C", "../../..", "archive", "-o", archive, strings.TrimSpace(string(commit)))
	run(t, "tar", "-xf", archive, "-C", source)
	return build(t, program, "-replace=github.com/redlatch/redlatch="+source)
}

func TestGinTimeoutThatLeaksIsRefusedAtSetUp(t *testing.T) {
	run(t, build(t, "gintimeout"))
	out, err := exec.Command(build(t, "gintimeout", "-require=github.com/gin-contrib/timeout@v1.1.0")).CombinedOutput()
	if err == nil || !strings.Contains(string(out), "go get github.com/gin-contrib/timeout@v1.2.1") {
		t.Errorf("got %v\n%s", err, out)
	}
}

// What every release reads from every other's records.
const alike = `
exclusive held: true
shared held: true
limited held: true
result "receipt" 7 replayed:true unknown:false
large "" 300000 replayed:true unknown:false
doubt "" 0 replayed:false unknown:true
resolved "by hand" 7 replayed:true unknown:false
answer 201 "attempt 1" map[Idempotent-Replayed:[true] Location:[/orders/1]]
decline 402 "attempt 1" map[Idempotent-Replayed:[true] Location:[/orders/1]]
gone 410 "response_gone" map[Location:[/orders/1]]
not-applied 200 "attempt 2" map[]
not-begun 200 "attempt 1" map[]
panic 500 "outcome_unknown" map[]
resolved-answer 201 "by hand" map[Idempotent-Replayed:[true]]
event 202 "attempt 1" map[Idempotent-Replayed:[true] Location:[/orders/1]]
failed-event 200 "attempt 2" map[]
resolved-event 200 "by hand" map[Idempotent-Replayed:[true]]
`

func TestRecordsPassBetweenThisCodeAndTheRelease(t *testing.T) {
	released, current := buildReleased(t, "records"), build(t, "records")

	for name, c := range map[string]struct{ writer, reader, want string }{
		// The release stores a failure as one that may run again, and that holds.
		"upgrade": {released, current, `
error "attempt 2" 9 replayed:false unknown:false
failure 200 "attempt 2" map[]
form 201 "attempt 1" map[Idempotent-Replayed:[true] Location:[/orders/1]]
gone-event 200 "" map[Idempotent-Replayed:[true]]`},
		// The release does not know the fingerprint of a form, and refuses its retry.
		"rollback": {current, released, `
error "" 0 replayed:false unknown:true
failure 500 "outcome_unknown" map[]
form 422 "idempotency_key_reused" map[]
gone-event 410 "response_gone" map[Location:[/orders/1]]`},
	} {
		t.Run(name, func(t *testing.T) {
			addr := redistest.Start(t).Addr
			run(t, c.writer, "write", addr)
			if got, want := sortedLines(run(t, c.reader, "read", addr)), sortedLines(alike+c.want); got != want {
				t.Errorf("got:\n%s\n\nwant:\n%s", got, want)
			}
		})
	}
}

func sortedLines(text string) string {
	lines := strings.FieldsFunc(text, func(c rune) bool { return c == '\n' })
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}
