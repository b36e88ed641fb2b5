package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"

	"github.com/redlatch/redlatch/core"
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
	return cmp.Or(printItems(s.json, items...), failure)
}

// show prints the lock of that name, and the record of that key. It leaves out a lock that nobody
// wants if there is a record: the name was meant as a key.
func (s *session) show(ctx context.Context) error {
	info, err := s.locker.Inspect(ctx, s.name)
	if err != nil {
		return err
	}
	record, err := s.readRecord(ctx)
	if errors.Is(err, errNoRecord) {
		return printItems(s.json, newLockItem(info))
	}
	if err != nil {
		return err
	}
	if info.Mode != core.ModeFree || info.Waiters > 0 {
		if err := printItems(s.json, newLockItem(info)); err != nil {
			return err
		}
	}
	return printItems(s.json, newRecordItem(record))
}

// recordUnreadable is the state of a record that is corrupt, or of an unknown version.
const recordUnreadable core.RecordState = "unreadable"

var errNoRecord = errors.New(`the key has no record; "redlatch unresolved" shows how keys are spelt`)

func (s *session) readRecord(ctx context.Context) (core.Record, error) {
	record, err := s.locker.InspectOnce(ctx, s.name)
	switch {
	case errors.Is(err, core.ErrNotHeld):
		return record, errNoRecord
	case err == nil || errors.Is(err, core.ErrUnavailable):
		return record, err
	}
	return core.Record{Key: s.name, State: recordUnreadable}, nil
}

func (s *session) check(ctx context.Context) error {
	warnings, failure := s.locker.Check(ctx)
	var findings []finding
	if failure == nil {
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
