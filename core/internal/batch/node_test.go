package batch

import (
	"context"
	"errors"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

var errDial = &net.OpError{Op: "dial", Err: errReset}

// answerPings gives each ping this value or error, after a delay.
func (r *rig) answerPings(reply any, delay time.Duration) {
	pong := func(cmd redis.Cmder) {
		time.Sleep(delay)
		if err, failed := reply.(error); failed {
			cmd.SetErr(err)
		} else {
			cmd.(interface{ SetVal(any) }).SetVal(reply)
		}
	}
	r.pong.Store(&pong)
}

// answerAll gives every round trip these replies for a while.
func (r *rig) answerAll(d time.Duration, replies ...any) {
	for end := time.After(d); ; {
		select {
		case s := <-r.trips:
			s.answer(replies...)
		case <-end:
			return
		}
	}
}

// failsFast reports whether a new acquisition is given up without an attempt.
func (r *rig) failsFast() bool {
	op := r.op("new")
	op.FailFast = true
	r.start(op)
	ended, cancel := context.WithCancel(bg)
	cancel()
	return errors.Is(r.Wait(ended, nil, op).Err, ErrDown)
}

func TestNodeIsDownAfterAWholeTimeoutOfSilenceAndUntilItAnswers(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.answerPings(errDial, 0)
		r.start(r.op("a"))
		r.answerAll(timeout-time.Millisecond, errDial)
		if r.failsFast() {
			r.Error("it was down before a whole timeout")
		}
		r.answerAll(time.Millisecond, errDial)
		first := r.op("first")
		first.FailFast = true
		r.ends(r.start(first), 0, errDial, false)

		time.Sleep(5 * timeout) // with no Op to keep it
		if !r.failsFast() {
			r.Error("it was not down")
		}
		for _, class := range []Class{Acquire, Release, Renew, Record, Withdraw, CleanUp} {
			op := r.start(r.opOf(class, "other"))
			r.next(alone("other")).answer(redis.ErrClosed)
			r.ends(op, 0, redis.ErrClosed, true)
		}

		r.answerPings("PONG", 0)
		time.Sleep(pingPause + maxTick)
		if r.failsFast() {
			r.Error("it stayed down")
		}
	})
}

func TestNodeThatRepliesToAnythingIsNotDown(t *testing.T) {
	for name, strain := range map[string]func(*rig){
		"refusals":       func(r *rig) { r.answerAll(2*timeout, refusal("LOADING")) },
		"missed WAITs":   func(r *rig) { r.answerAll(2*timeout, int64(1), int64(0)) },
		"only pongs":     func(r *rig) { r.answerPings("PONG", 0); time.Sleep(2 * timeout) },
		"a refused ping": func(r *rig) { r.answerPings(refusal("NOPERM"), 0); time.Sleep(2 * timeout) },
		"another lane": func(r *rig) {
			for range 4 {
				time.Sleep(timeout / 2)
				r.start(r.opOf(Renew, "held"))
				for s := range r.trips {
					if s.cmds[0].Args()[3] == "held" {
						s.answer(int64(1))
						break
					}
				}
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, 1, func(r *rig) {
				a := r.op("a")
				a.Durable, a.Deadline = true, time.Now().Add(3*timeout)
				r.start(a)
				if strain(r); r.failsFast() {
					r.Error("it is down")
				}
			})
		})
	}
}

func TestSilenceThatNoPingHasTestedIsNoOutage(t *testing.T) {
	n := node{silentSince: time.Now().Add(-time.Hour), pings: minPings - 1, pingedAt: time.Now()}
	if n.down(timeout) != nil {
		t.Error("it is down")
	}
}

func TestPingsThatHangAreFewAndKeepNoNodeDown(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.answerPings(errDial, 0)
		r.start(r.op("a"))
		if r.answerAll(timeout, errDial); !r.failsFast() {
			r.Fatal("it was not down")
		}
		r.answerPings(errReset, 5*timeout)
		before := r.pings.Load()
		if time.Sleep(2 * timeout); r.failsFast() || r.pings.Load()-before != maxPinging {
			r.Errorf("%d pings hang, and if they are not too many, it is still down", r.pings.Load()-before)
		}
		r.answerPings("PONG", 0)
	})
}

func TestSilentNodeIsPingedOnlyWhileItMayBeWanted(t *testing.T) {
	for name, end := range map[string]func(*rig){
		"unused":           func(*rig) { time.Sleep(forgetAfter * timeout) },
		"told not to":      func(r *rig) { r.StopLingering() },
		"client is closed": func(r *rig) { r.answerPings(redis.ErrClosed, 0) },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, 0, func(r *rig) {
				r.ends(r.start(r.op("a")), 0, ErrTimeout, true)
				end(r)
				time.Sleep(timeout / 4)
				pings := r.pings.Load()
				if time.Sleep(timeout); pings == 0 || r.pings.Load() != pings {
					r.Errorf("%d pings, and then %d", pings, r.pings.Load())
				}
			})
		})
	}
}

func TestSilentConnectionIsAbandonedInAFractionOfTheTimeout(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.answerPings("PONG", time.Millisecond)
		a, began := r.start(r.op("a")), time.Now()
		r.next(alone("a"))
		r.next(alone("a")).answer(int64(1))
		r.ends(a, 1, nil, true)
		if took := time.Since(began); took < timeout/8 || took > timeout/6 {
			r.Errorf("it took %v", took)
		}
	})
}

func TestSlowRoundTripIsNotSentAgain(t *testing.T) {
	for name, prepare := range map[string]func(*rig, *Op){
		"the node is as slow": func(r *rig, _ *Op) { r.answerPings("PONG", timeout/8) },
		"the node is silent":  func(r *rig, _ *Op) { r.answerPings(errReset, 0) },
		"it ends in WAIT":     func(_ *rig, op *Op) { op.Durable = true },
		"it is large":         func(_ *rig, op *Op) { op.ReplySize = Bulk + 1 },
	} {
		t.Run(name, func(t *testing.T) {
			inRig(t, 1, func(r *rig) {
				r.answerPings("PONG", 0)
				a := r.op("a")
				prepare(r, a)
				r.start(a)
				if time.Sleep(timeout / 3); len(r.trips) != 1 {
					r.Errorf("it was sent %d times", len(r.trips))
				}
			})
		})
	}
}

func TestAbandonedWorkersAreBounded(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.answerPings("PONG", 0)
		for range 40 {
			r.start(r.op("a"))
			r.start(r.opOf(Release, "a"))
			time.Sleep(timeout / 50)
		}
		if sent := len(r.trips); sent != maxAbandoned+2*baseWorkers {
			r.Errorf("%d round trips hang", sent)
		}
	})
}

func TestLargeOpsTravelApartAndFewAtATime(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		for i := range 10 {
			op := r.NewOp(Record, []string{"large"}, []string{strings.Repeat("x", i%2*maxBatchBytes)})
			op.ReplySize = (1 - i%2) * maxBatchBytes
			r.start(op)
		}
		first, _ := <-r.trips, <-r.trips
		r.start(r.opOf(Record, "small"))
		r.next(alone("small"))
		if first.answer(int64(1)); (<-r.trips).cmds[0].Args()[2] != 2 {
			r.Error("the next call has not two Ops")
		}
	})
}

func TestPersistentOpOutlastsItsDeadlineButNotTheBatcher(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		a := r.opOf(Withdraw, "a")
		a.Persistent = true
		r.start(a)
		r.answerAll(time.Hour, errDial)
		if len(a.replied) > 0 {
			r.Fatal("it was given up")
		}
		r.StopLingering()
		r.ends(a, 0, ErrTimeout, false)
	})
}

func TestPersistentOpEndsOnARefusalPastItsDeadline(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		a := r.opOf(Withdraw, "a")
		a.Persistent, a.Stubborn = true, true
		r.start(a)
		if r.answerAll(timeout-maxTick, refusal("NOPERM")); len(a.replied) > 0 {
			r.Fatal("it was given up in time")
		}
		if r.answerAll(timeout, refusal("NOPERM")); len(a.replied) == 0 {
			r.Error("it goes on")
			r.StopLingering()
		}
	})
}

func TestUnfinishedWorkIsPassedOnEvenIfItsCallerHasGone(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		unfinished := []any{[]any{int64(1), int64(-7)}}
		a := r.start(r.op("a"))
		r.next(alone("a")).answer(unfinished)
		if reply := r.ends(a, -7, nil, false); !reply.Unfinished || <-r.unfinished != "a" {
			r.Errorf("got %+v", reply)
		}

		r.ends(r.start(r.op("b")), 0, ErrTimeout, true)
		r.next(alone("b")).answer(unfinished)
		if synctest.Wait(); len(r.unfinished) != 1 {
			r.Error("the late reply was dropped")
		}
	})
}

func TestSharedCallThatCrossesSlotsIsReported(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		free := r.occupy(Acquire)
		r.start(r.op("a"))
		r.start(r.op("b"))
		free()
		r.next("[evalsha digest 2 a b do do]").answer(refusal("CROSSSLOT Keys in request"))
		if r.crossSlots.Load() == 0 {
			r.Error("it was not")
		}
	})
}

// Renewals are far enough apart for a node to be forgotten between them.
func TestSlownessIsRememberedFromOneOpToTheNext(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		slowly := func() (pings int64) {
			before, a := r.pings.Load(), r.start(r.op("a"))
			trip := r.next(alone("a"))
			time.Sleep(timeout / 4)
			trip.answer(int64(1))
			r.ends(a, 1, nil, false)
			time.Sleep(timeout)
			return r.pings.Load() - before
		}
		if first, second := slowly(), slowly(); first == 0 || second > 0 {
			r.Errorf("%d pings, and then %d", first, second)
		}
	})
}
