package clients

import (
	"errors"
	"slices"
	"testing"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// warnsOf checks that Check passes, with exactly these warnings.
func (tr *trial) warnsOf(l *core.Locker, want ...core.WarningCode) {
	tr.Helper()
	warnings, err := l.Check(bg)
	tr.ok(err)
	if !slices.EqualFunc(warnings, want, func(w core.Warning, code core.WarningCode) bool { return w.Code == code }) {
		tr.Fatalf("got %v, want %v", warnings, want)
	}
}

func TestCheckOnEveryClient(t *testing.T) {
	eachClient(t, func(tr *trial) {
		tr.warnsOf(tr.locker(tr.target.Client(), patient), core.WarningNoPersistence)
	})
}

func TestCheckSeesThroughTwemproxy(t *testing.T) {
	t.Parallel()
	shard := redistest.Start(t, "maxmemory 100mb", "maxmemory-policy volatile-lru")
	connect := startTwemproxy(t, shard.Addr+":1")
	for disguise := range disguises {
		t.Run(disguise, func(t *testing.T) {
			tr := newTrialBeside(t, connect(), disguise)
			tr.warnsOf(tr.locker(connect(), patient), core.WarningEviction, core.WarningNoPersistence, core.WarningNoPubSub)
		})
	}
}

func TestCheckFindsAFullShardBehindTwemproxy(t *testing.T) {
	t.Parallel()
	full := redistest.Start(t)
	tr := newTrialBeside(t, startTwemproxy(t, redistest.Start(t).Addr+":1", full.Addr+":9")(), "bare")
	tr.ok(full.Admin.ConfigSet(bg, "maxmemory", "1").Err())
	if _, err := tr.truth.Check(bg); !errors.Is(err, core.ErrUnavailable) {
		t.Errorf("got %v", err)
	}
}
