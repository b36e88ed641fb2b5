package store

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/redlatch/redlatch/internal/redistest"
)

const nobody = "00000000-0000-0000-0000-000000000000"

func (f *fixture) recordIs(want string) {
	f.Helper()
	if got := f.rdb.Get(bg, f.name.Record()).Val(); got != want {
		f.Fatalf("the record is %q, want %q", got, want)
	}
}

// Every literal here is a stored format.
func TestSuspendAndResumeGolden(t *testing.T) {
	f := start(t)
	c, rerun := claimOf(first), claimOf(second)
	unbegun, firstLine := "1 failed 1 abc "+nobody+"\n", "1 running 1 abc "+first[:36]+"\n"
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Suspend(f.name, c, 0), Done)
	f.recordIs(unbegun)
	f.gets(f.Resume(f.name, c, 1, 1), Granted)
	f.recordIs(firstLine + "+" + unbegun)
	f.gets(f.Release(f.name, first), Done)

	f.gets(f.Claim(f.name, rerun, try), Granted)
	f.recordIs("1 running 2 abc " + second[:36] + "\n" + firstLine + "+")
	f.gets(f.Disclaim(f.name, rerun), Done)
	f.recordIs(firstLine + "+")
}

func TestLateSuspendDoesNothing(t *testing.T) {
	f := start(t)
	c := claimOf(first)
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Resume(f.name, c, 1, 1), Granted) // it has overtaken its suspend
	f.gets(f.Suspend(f.name, c, 0), Refused)

	f.gets(f.Suspend(f.name, c, 1), Done) // for a second lock
	f.gets(f.Resume(f.name, c, 1, 2), Granted)
	f.gets(f.Resume(f.name, c, 1, 1), Granted) // a late copy
	f.gets(f.Claim(f.name, c, try), Granted)   // and another
	f.gets(f.Suspend(f.name, c, 1), Refused)
	f.recordStarts("1 running 1 ")

	// The count outlives a rerun that is taken back, and a claim that a late copy wins again.
	f.gets(f.Release(f.name, first), Done)
	f.gets(f.Claim(f.name, claimOf(second), try), Granted)
	f.gets(f.Disclaim(f.name, claimOf(second)), Done)
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Suspend(f.name, c, 1), Refused)
	f.recordStarts("1 running 1 ")
}

func TestResumeNeedsTheClaimAndSparesAResult(t *testing.T) {
	f := start(t)
	slow, rerun := claimOf(first), claimOf(second)
	f.gets(f.Claim(f.name, slow, try), Granted)
	f.gets(f.Release(f.name, first), Done)
	f.gets(f.Resume(f.name, slow, 1, 1), Refused)
	f.gets(f.Suspend(f.name, slow, 0), Refused)

	f.gets(f.Claim(f.name, rerun, try), Granted)
	f.gets(f.Suspend(f.name, rerun, 0), Done)
	result := "1 done 1 abc " + first[:36] + "\nresult"
	f.gets(f.Conclude(f.name, slow, result), Done)
	f.gets(f.Resume(f.name, rerun, 2, 1), Refused)
	f.recordIs(result)
}

func TestSuspendProlongsTheRecordBefore(t *testing.T) {
	f := start(t)
	c := claimOf(first)
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Suspend(f.name, c, 0), Done)
	f.rdb.PExpire(bg, f.name.Record(), time.Minute)
	f.gets(f.Suspend(f.name, c, 0), Done)
	if left := f.rdb.PTTL(bg, f.name.Record()).Val(); left < time.Hour {
		t.Errorf("the record has %v left", left)
	}
}

// An attempter is a process that claims the key, may wait for locks, and then either begins
// work that never ends or disclaims it.
type attempter struct {
	Claim
	attempt, resumed      int
	suspended, past, lost bool // past: it has begun or disclaimed
}

// Whatever is repeated or comes late, the record never hides work that has begun.
func TestNoOrderOfCommandsHidesBegunWork(t *testing.T) {
	redistest.Seed(t)
	f := start(t)
	rapid.Check(t, func(t *rapid.T) {
		f.rdb.FlushAll(bg)
		var sent []func() Command
		send := func(command func() Command) Reply {
			sent = append(sent, command)
			return command().Do(bg)
		}
		p, tokens, begun := &attempter{past: true}, 0, 0
		waits := func(t *rapid.T) {
			if p.past {
				t.Skip()
			}
		}
		resume := func() bool {
			p.resumed++
			c, attempt, resumed := p.Claim, p.attempt, p.resumed
			p.suspended = send(func() Command { return f.Resume(f.name, c, attempt, resumed) }).Outcome != Granted
			return !p.suspended
		}
		t.Repeat(map[string]func(*rapid.T){
			"claim after a lease": func(*rapid.T) {
				f.rdb.Del(bg, f.name.Lock)
				tokens++
				c := claimOf(fmt.Sprintf("019b5566-0000-7000-8000-%012d p", tokens))
				p = &attempter{Claim: c, attempt: send(func() Command { return f.Claim(f.name, c, try) }).Attempt}
			},
			"lease ends": func(*rapid.T) { f.rdb.Del(bg, f.name.Lock); p.lost = true },
			"suspend": func(t *rapid.T) {
				waits(t)
				c, resumed := p.Claim, p.resumed
				sent, p.suspended = append(sent, func() Command { return f.Suspend(f.name, c, resumed) }), true
				if rapid.Bool().Draw(t, "on time") {
					sent[len(sent)-1]().Do(bg)
				}
			},
			"resume": func(t *rapid.T) { waits(t); resume() },
			"begin": func(t *rapid.T) {
				waits(t)
				if p.suspended && !resume() || p.lost {
					return
				}
				if p.attempt <= begun {
					t.Fatalf("attempt %d begins after attempt %d", p.attempt, begun)
				}
				begun, p.past = p.attempt, true
			},
			"disclaim": func(t *rapid.T) {
				waits(t)
				c := p.Claim
				send(func() Command { return f.Disclaim(f.name, c) })
				p.past = true
			},
			"late copies": func(t *rapid.T) {
				sendAgain(t, sent)
			},
			"": func(t *rapid.T) {
				isMarked(t, f.rdb.Get(bg, f.name.Record()).Val(), begun)
			},
		})
	})
}

func TestLateResolveSparesANewerAttemptOfTheSameNumber(t *testing.T) {
	f := start(t)
	f.gets(f.Claim(f.name, claimOf(second), try), Granted)
	f.gets(f.Resolve(f.name, second[:36], 1, "resolved"), Refused) // it runs
	f.gets(f.Release(f.name, second), Done)
	f.gets(f.Resolve(f.name, first[:36], 1, "resolved"), Refused)
	f.gets(f.Resolve(f.name, second[:36], 2, "resolved"), Refused)
	f.recordStarts("1 running 1 ")
}

// A resume can be missing from Redis though work was done: it failed, or a failover lost it.
func TestResultTakesThePlaceOfTheRecordThatASuspendPutBack(t *testing.T) {
	f := start(t)
	c, rerun := claimOf(first), claimOf(second)
	result := "1 done 1 abc " + first[:36] + "\nresult"
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Suspend(f.name, c, 0), Done)
	f.gets(f.Conclude(f.name, c, result), Missing) // as would a late copy, after a Forget
	f.gets(f.Restore(f.name, c, "1 done 1 def "+first[:36]+"\n"), Refused)
	f.gets(f.Restore(f.name, c, result), Done)
	f.recordIs(result)

	f.rdb.FlushAll(bg)
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Release(f.name, first), Done)
	rerunStores := func(start string, want Outcome) {
		f.gets(f.Claim(f.name, rerun, try), Granted)
		f.gets(f.Suspend(f.name, rerun, 0), Done)
		f.gets(f.Restore(f.name, rerun, start+" abc "+second[:36]+"\n"), want)
	}
	rerunStores("1 failed 2", Refused) // which would hide a doubt
	rerunStores("1 done 1", Refused)
	rerunStores("1 done 2", Done)
}

func TestResultSparesAnAttemptThatBeganAfterAForget(t *testing.T) {
	f := start(t)
	f.gets(f.Claim(f.name, claimOf(second), try), Granted)
	f.gets(f.Restore(f.name, claimOf(first), "1 done 2 abc "+first[:36]+"\n"), Refused)
	f.recordStarts("1 running 1 ")
}

func TestResultReplacesAnEarlierFailureAfterItsLease(t *testing.T) {
	f := start(t)
	c, rerun := claimOf(first), claimOf(second)
	f.gets(f.Claim(f.name, c, try), Granted)
	f.gets(f.Conclude(f.name, c, "1 failed 1 abc "+first[:36]+"\n"), Done)
	f.gets(f.Claim(f.name, rerun, try), Granted)
	f.gets(f.Suspend(f.name, rerun, 0), Done)
	f.gets(f.Release(f.name, second), Done)
	f.gets(f.Restore(f.name, rerun, "1 done 2 abc "+second[:36]+"\n"), Done)
}

// isMarked wants the record to be the mark of the attempt that began last, or of a later one.
func isMarked(t *rapid.T, record string, begun int) {
	if begun == 0 {
		return
	}
	number, _, _ := strings.Cut(strings.TrimPrefix(record, "1 running "), " ")
	if marked, _ := strconv.Atoi(number); marked < begun || !strings.HasPrefix(record, "1 running ") {
		t.Fatalf("attempt %d has begun, and the record is %q", begun, record)
	}
}

func sendAgain(t *rapid.T, sent []func() Command) {
	if len(sent) == 0 {
		t.Skip()
	}
	for _, i := range rapid.SliceOfN(rapid.IntRange(0, len(sent)-1), 1, 4).Draw(t, "which") {
		sent[i]().Do(bg)
	}
}
