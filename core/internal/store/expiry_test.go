package store

import (
	"math"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/embedded"
)

// onBothServers runs a test on a real Redis and on miniredis.
func onBothServers(t *testing.T, test func(*fixture)) {
	t.Parallel()
	t.Run("real", func(t *testing.T) { test(start(t)) })
	t.Run("embedded", func(t *testing.T) {
		server, err := embedded.Start()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = server.Close() })
		test(startOn(t, server.Client().(*redis.Client)))
	})
}

// recordLasts checks the record's state, and its expiry to the hour.
func (f *fixture) recordLasts(what, state string, want time.Duration) {
	f.Helper()
	f.recordStarts("1 " + state + " ")
	if left := f.rdb.PTTL(bg, f.name.Record()).Val().Round(time.Hour); left != want {
		f.Errorf("%s: the %s record has %v left, want %v", what, state, left, want)
	}
}

func endOf(state, attempt, token string) string {
	return "1 " + state + " " + attempt + " abc " + token[:36] + "\n"
}

func TestMarkOutlastsItsClaimByTheLifeOfAnUnknownOutcome(t *testing.T) {
	const hour, day = time.Hour, 24 * time.Hour
	onBothServers(t, func(f *fixture) {
		for _, row := range []struct{ retention, ttl, want time.Duration }{
			{hour, hour, 35*hour + hour},
			{23 * hour, hour, 35*23*hour + hour},
			{day, hour, 35*day + hour},
			{4 * day, hour, 35*day + hour},
			{36 * day, hour, 36*day + hour},
			{10 * 365 * day, hour, 10*365*day + hour}, // 35 of them overflow
			{math.MaxInt64, hour, Forever},
			{hour, math.MaxInt64, Forever},
		} {
			f.rdb.FlushAll(bg)
			c := claimOf(first)
			c.Retention, c.TTL = row.retention, row.ttl
			f.gets(f.Claim(f.name, c, try), Granted)
			f.recordLasts("claimed", "running", row.want)

			f.rdb.PExpire(bg, f.name.Record(), 10*time.Minute)
			f.gets(f.KeepMark(f.name, c), Done)
			f.recordLasts("kept", "running", row.want)

			f.gets(f.Suspend(f.name, c, 0), Done)
			f.gets(f.Resume(f.name, c, 1, 1), Granted)
			f.recordLasts("resumed", "running", row.want)
		}
	})
}

func TestEndsKeepTheRetentionAndAResolvedOneItsMarksExpiry(t *testing.T) {
	onBothServers(t, func(f *fixture) {
		c := claimOf(first)
		for _, state := range []string{"done", "failed"} {
			for how, end := range map[string]Command{
				"concluded": f.Conclude(f.name, c, endOf(state, "1", first)),
				"restored":  f.Restore(f.name, c, endOf(state, "1", first)),
			} {
				f.rdb.FlushAll(bg)
				f.gets(f.Claim(f.name, c, try), Granted)
				f.gets(end, Done)
				f.recordLasts(how, state, time.Hour)
			}
		}

		f.rdb.FlushAll(bg)
		f.gets(f.Claim(f.name, c, try), Granted)
		f.gets(f.Release(f.name, first), Done)
		f.gets(f.Resolve(f.name, first[:36], 1, endOf("done", "1", second)), Done)
		f.recordLasts("resolved", "done", 36*time.Hour)
	})
}

// A takeBack is a way in which a claim's mark makes room for the record before it.
type takeBack struct {
	do         func(f *fixture, c Claim)
	keepsClaim bool
}

var takeBacks = map[string]takeBack{
	"unclaim":  {do: func(f *fixture, c Claim) { f.gets(f.Unclaim(f.name, c, 0), Done) }},
	"disclaim": {do: func(f *fixture, c Claim) { f.gets(f.Disclaim(f.name, c), Done) }},
	"late store": {do: func(f *fixture, c Claim) {
		f.gets(f.Conclude(f.name, c, endOf("failed", "1", c.Token)), Refused)
	}},
	"late restore": {do: func(f *fixture, c Claim) {
		f.gets(f.Restore(f.name, c, endOf("done", "1", c.Token)), Refused)
	}},
	"keep, then disclaim": {do: func(f *fixture, c Claim) {
		f.gets(f.KeepMark(f.name, c), Done)
		f.gets(f.Disclaim(f.name, c), Done)
	}},
	"suspend, resume, then disclaim": {do: func(f *fixture, c Claim) {
		f.gets(f.Suspend(f.name, c, 0), Done)
		f.gets(f.Resume(f.name, c, 2, 1), Granted)
		f.gets(f.Disclaim(f.name, c), Done)
	}},
	"suspend": {keepsClaim: true, do: func(f *fixture, c Claim) { f.gets(f.Suspend(f.name, c, 0), Done) }},
}

// takesBack has second claim a key whose record, of this state, has so long left.
func (f *fixture) takesBack(way takeBack, state string, left time.Duration) {
	f.Helper()
	f.rdb.FlushAll(bg)
	f.rdb.Set(bg, f.name.Record(), endOf(state, "1", first), left)
	f.gets(f.Claim(f.name, claimOf(second), try), Granted)
	way.do(f, claimOf(second))
	f.recordIs(endOf(state, "1", first))
}

func TestRecordThatIsPutBackGetsItsOwnStatesLife(t *testing.T) {
	onBothServers(t, func(f *fixture) {
		for how, way := range takeBacks {
			f.takesBack(way, "running", 10*time.Minute)
			f.recordLasts(how, "running", 36*time.Hour)

			f.takesBack(way, "failed", 10*time.Minute)
			if way.keepsClaim { // which the record outlasts
				f.recordLasts(how, "failed", 2*time.Hour)
			} else {
				f.recordLasts(how, "failed", time.Hour)
			}
		}
	})
}

func TestRerunThatNeverBeginsShortensNoUnknownOutcome(t *testing.T) {
	onBothServers(t, func(f *fixture) {
		for how, way := range takeBacks {
			f.takesBack(way, "running", 100*time.Hour)
			f.recordLasts(how, "running", 100*time.Hour)
		}
	})
}

func TestFingerprintOfNoAttemptKeepsTheRetention(t *testing.T) {
	onBothServers(t, func(f *fixture) {
		for how, want := range map[string]time.Duration{"disclaim": time.Hour, "suspend": 2 * time.Hour} {
			f.rdb.FlushAll(bg)
			f.gets(f.Claim(f.name, claimOf(first), try), Granted)
			takeBacks[how].do(f, claimOf(first))
			f.recordLasts(how, "failed", want)
		}
	})
}

func TestSuspendProlongsAnUnknownOutcomeThatItPutBack(t *testing.T) {
	onBothServers(t, func(f *fixture) {
		f.takesBack(takeBacks["suspend"], "running", time.Hour)
		f.rdb.PExpire(bg, f.name.Record(), 10*time.Minute)
		f.gets(f.Suspend(f.name, claimOf(second), 0), Done)
		f.recordLasts("suspended again", "running", 36*time.Hour)
	})
}
