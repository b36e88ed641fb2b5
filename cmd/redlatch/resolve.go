package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
)

// validResponse also reads the body.
func (s *session) validResponse(ended context.Context) (err error) {
	switch {
	case s.raw == (s.status != 0):
		return usagef("resolve needs either -status, for the key of a route, or -raw, for one of core.Once")
	case s.raw && len(s.header) > 0:
		return usagef("-header goes with -status, not with -raw")
	case s.bodyFile == "":
		return usagef("resolve needs -body FILE; for an empty body, give -body %s", os.DevNull)
	case s.bodyFile == "-":
		s.body, err = io.ReadAll(os.Stdin)
	default:
		s.body, err = os.ReadFile(s.bodyFile)
	}
	if err != nil {
		return usagef("-body: %w", err)
	}
	// net/http would send JSON as text/plain, which clients do not parse.
	if _, given := s.header["Content-Type"]; !given && !s.raw && json.Valid(s.body) {
		s.header.Set("Content-Type", "application/json")
	}
	return s.storeResponse(ended, 1)
}

func (s *session) storeResponse(ctx context.Context, attempt int) error {
	if s.raw {
		return s.locker.Resolve(ctx, s.name, attempt, s.body)
	}
	return httplock.Resolve(ctx, s.locker, s.name, attempt, s.status, s.header, s.body)
}

func (s *session) resolve(ctx context.Context) error {
	shown, err := s.readRecord(ctx)
	switch {
	case err != nil:
		return err
	case shown.State == core.RecordRunning:
		return errRunning
	case shown.State != core.RecordUnknown:
		return fmt.Errorf("nothing was changed: the key's outcome is not unknown, but %s", shown.State)
	}
	if err := s.confirmRecord(ctx, shown, s.describeResponse()); err != nil {
		return err
	}
	if err := s.storeResponse(ctx, shown.Attempt); err != nil {
		return unlessChanged(err)
	}
	fmt.Println("Resolved.")
	return nil
}

func (s *session) describeResponse() string {
	lines := []string{"Calls of core.Once will get this result (for the key of a route, use -status):"}
	if !s.raw {
		lines = []string{"Retries will get this HTTP response (for a key of core.Once, use -raw; for an RPC's, Resolve in Go):", fmt.Sprint("Status ", s.status)}
	}
	for _, name := range slices.Sorted(maps.Keys(s.header)) {
		lines = append(lines, escape(name+": "+strings.Join(s.header[name], ", ")))
	}
	if len(s.header) > 1 || len(s.header) == 1 && s.header.Get("Content-Type") == "" {
		lines = append(lines, "(as from a handler, Set-Cookie and hop-by-hop headers are left out)")
	}
	lines = append(lines, fmt.Sprintf("%d bytes: %s", len(s.body), excerpt(string(s.body), 200)))
	return strings.Join(lines, "\n  ")
}
