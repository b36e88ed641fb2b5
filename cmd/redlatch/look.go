package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/bridge"
)

func (s *session) list(ctx context.Context) error {
	return printScan(ctx, s, s.locker.List(ctx, s.name), newLockItem, func(it lockItem) string { return it.Name })
}

func (s *session) unresolved(ctx context.Context) error {
	return printScan(ctx, s, s.locker.Unresolved(ctx, s.name), newRecordItem, func(it recordItem) string { return it.Key })
}

// printScan prints what a scan finds, in order. If the scan fails midway, it prints that part.
func printScan[Found any, T item](ctx context.Context, s *session, scan iter.Seq2[Found, error], newItem func(Found) T, sortKey func(T) string) error {
	var items []T
	var failure error
	progress := startProgress(ctx, s.client)
	for found, err := range scan {
		if err != nil {
			failure = fmt.Errorf("the list is incomplete: %w", err)
			break
		}
		items = append(items, newItem(found))
		progress.found.Add(1)
	}
	progress.stop()
	if failure != nil && items == nil {
		return failure
	}
	slices.SortFunc(items, func(a, b T) int { return cmp.Compare(sortKey(a), sortKey(b)) })
	if items == nil && !s.json {
		note(s.foundNone())
	}
	return cmp.Or(printItems(s.json, items...), failure)
}

// foundNone keeps an empty list from passing for proof that all is well.
func (s *session) foundNone() string {
	message := fmt.Sprintf("found none under the prefix %q", s.prefix)
	if s.name != "" {
		message += " whose name starts with " + word(s.name)
	}
	switch {
	case s.misspelt():
		message += "; " + escapeAdvice
	case s.command.name == "unresolved":
		message += "; after a crash a key counts as running for one lease, by default 10 s"
	}
	return message
}

// show prints the lock of that name, and the record of that key.
func (s *session) show(ctx context.Context) error {
	info, err := s.locker.Inspect(ctx, s.name)
	if err != nil {
		return err
	}
	record, err := s.readRecord(ctx, s.name)
	wanted, missing := info.Mode != core.ModeFree || info.Waiters > 0, errors.Is(err, errNotFound)
	if err != nil && !missing {
		return err
	}
	if wanted || missing && s.json {
		if err := printItems(s.json, newLockItem(info)); err != nil {
			return err
		}
	}
	switch {
	case missing && wanted:
		return nil
	case missing:
		return s.notFound("no lock is held and no record is kept for", `"redlatch list" and "redlatch unresolved" show what there is`)
	}
	it, err := s.detail(ctx, record)
	if err != nil {
		return err
	}
	return printItems(s.json, it)
}

var errNotFound = errors.New("found nothing")

// notFound names the usual causes: another prefix, and a name that lacks its escapes.
func (s *session) notFound(what, advice string) error {
	if s.misspelt() {
		advice = escapeAdvice
	}
	return fmt.Errorf("%w: %s %s under the prefix %q; %s", errNotFound, what, word(s.name), s.prefix, advice)
}

const escapeAdvice = "a middleware escapes each part, so give them all as separate arguments"

// misspelt reports whether the name lacks escapes, or has two parts in one argument.
func (in *invocation) misspelt() bool {
	unescaped := !strings.Contains(in.name, "%") && core.Name(strings.Split(in.name, ":")...) != in.name
	return unescaped || in.joined && strings.Contains(in.name, "%3A")
}

// recordUnreadable is the state of a record that is corrupt, or of an unknown version.
const recordUnreadable core.RecordState = "unreadable"

func (s *session) readRecord(ctx context.Context, key string) (core.Record, error) {
	record, err := s.locker.InspectOnce(ctx, key)
	switch {
	case errors.Is(err, core.ErrNotHeld):
		return record, s.notFound("there is no record for", `it may have expired or been forgotten, and "redlatch unresolved" shows how keys are spelt`)
	case err == nil || errors.Is(err, core.ErrUnavailable):
		return record, err
	}
	return core.Record{Key: key, State: recordUnreadable}, nil
}

// detail reads the answer of a record that is done.
func (s *session) detail(ctx context.Context, record core.Record) (detailItem, error) {
	it := detailItem{recordItem: newRecordItem(record), Owner: record.Owner, Resolved: record.Resolved}
	if record.State != core.RecordDone {
		return it, nil
	}
	switch result, err := bridge.Result(ctx, s.locker, record.Key); {
	case err == nil:
		it.describe(result)
	case errors.Is(err, core.ErrUnavailable):
		return it, err
	case !errors.Is(err, core.ErrNotHeld): // with which it has just gone
		it.State = recordUnreadable
	}
	return it, nil
}

func (it *detailItem) describe(result []byte) {
	if status, body, ok := bridge.HTTPAnswer(result); ok {
		it.Status, result = status, body
	} else if code, ok := bridge.RPCAnswer(result); ok {
		it.Code = code
	}
	it.Size = new(len(result))
}

func (s *session) check(ctx context.Context) error {
	warnings, failure := s.locker.Check(ctx)
	var findings []finding
	switch {
	case failure != nil:
	case slices.ContainsFunc(warnings, func(w core.Warning) bool { return w.Code == core.WarningPaused }):
		findings = append(findings, finding{"ok", "ready", "Every master answers, but not all grant locks yet."})
	default:
		findings = append(findings, finding{"ok", "ready", "Every master grants locks."})
	}
	for _, warning := range warnings {
		findings = append(findings, finding{"warning", string(warning.Code), warning.Message})
	}
	if findings == nil {
		return failure
	}
	return cmp.Or(printItems(s.json, findings...), failure)
}
