package core_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A schedule is one job's runs in fake time, which starts at a midnight.
type schedule struct {
	*world
	start    time.Time
	interval time.Duration

	mu      sync.Mutex
	runs    []string // each is the tick's number, and how late it began
	running atomic.Int64
}

func (w *world) schedule(interval time.Duration) *schedule {
	return &schedule{world: w, start: time.Now(), interval: interval}
}

// join has a Locker take part until stop, with work for each run.
func (s *schedule) join(l *core.Locker, work func(ctx context.Context, tick int) error) (stop func()) {
	ctx, cancel := context.WithCancel(bg)
	ended := make(chan error, 1)
	go func() {
		ended <- l.Every(ctx, "job", s.interval, func(ctx context.Context, tick time.Time) error {
			if s.running.Add(1) > 1 {
				s.Error("two runs overlap")
			}
			defer s.running.Add(-1)
			number := int(tick.Sub(s.start) / s.interval)
			s.mu.Lock()
			s.runs = append(s.runs, fmt.Sprint(number, "+", time.Since(tick).Truncate(s.interval/10)))
			s.mu.Unlock()
			return work(ctx, number)
		})
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		s.is(<-ended, context.Canceled)
	})
	s.Cleanup(stop)
	return stop
}

func (s *schedule) hasRun(want string) {
	s.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	equal(s, strings.Join(s.runs, " "), want)
}

func idle(context.Context, int) error { return nil }

func TestEachTickRunsOnceWheneverItsCallersStart(t *testing.T) {
	inFakeTime(t, func(w *world) {
		s := w.schedule(10 * time.Second)
		for range 3 {
			pass(3 * time.Second)
			s.join(w.locker(), idle)
		}
		pass(36 * time.Second)
		s.hasRun("0+3s 1+0s 2+0s 3+0s 4+0s")
		equal(w, strings.Join(w.keys(), " "), keys.Of(w.prefix, "job").Tick())
	})
}

func TestALongRunDelaysTheTickThatIsDueAndSkipsThoseBetween(t *testing.T) {
	inFakeTime(t, func(w *world) {
		s := w.schedule(10 * time.Second)
		for range 2 {
			s.join(w.locker(), func(_ context.Context, tick int) error {
				if tick == 1 {
					time.Sleep(25 * time.Second)
				}
				return nil
			})
		}
		pass(45 * time.Second)
		s.hasRun("0+0s 1+0s 3+5s 4+0s")
	})
}

func TestAFailedTickIsLoggedAndObservedAndNotRunAgain(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var failures atomic.Int64
		s := w.schedule(10 * time.Second)
		s.join(w.locker(core.WithObserver(func(_ context.Context, e core.Event) {
			if e.Kind == core.EventJobFailed {
				failures.Add(1)
			}
		})), func(context.Context, int) error { return fmt.Errorf("no paper: %w", core.ErrInvalid) })
		pass(25 * time.Second)
		s.hasRun("0+0s 1+0s 2+0s")
		equal(w, failures.Load(), 3)
		w.mentions(w.logs.String(), "no paper")
	})
}

// cutOff returns a Locker that does not reach Redis while down is set.
func (w *world) cutOff(down *atomic.Bool) *core.Locker {
	return w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if down.Load() {
			return errOpen
		}
		return send(cmds)
	})
}

func TestATickIsRunLateAfterAnOutage(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var down atomic.Bool
		s := w.schedule(100 * time.Second)
		s.join(w.cutOff(&down), idle)
		pass(50 * time.Second)
		down.Store(true)
		pass(181 * time.Second)
		down.Store(false)
		pass(80 * time.Second)
		s.hasRun("0+0s 2+30s 3+0s")
		w.mentions(w.logs.String(), "cannot reach Redis")
	})
}

func TestACrashedRunCostsNoOtherTick(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var down atomic.Bool
		s := w.schedule(2 * time.Second)
		s.join(w.cutOff(&down), func(ctx context.Context, _ int) error {
			time.Sleep(1900 * time.Millisecond)
			down.Store(true)
			<-ctx.Done()
			return nil
		})
		pass(time.Second)
		s.join(w.locker(), idle)
		pass(4 * time.Second)
		s.hasRun("0+0s 1+600ms 2+0s")
	})
}

func TestATickWhoseRepliesAreLostIsStillRun(t *testing.T) {
	inFakeTime(t, func(w *world) {
		s := w.schedule(time.Minute)
		must(w.locker().Inspect(bg, "warm-up"))(w)
		s.join(w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if err := send(cmds); !carries(cmds, "tick") || time.Since(s.start) > 6*time.Second {
				return err
			}
			cmds[0].SetErr(proxyError("ERR Connection timed out"))
			return cmds[0].Err()
		}), idle)
		pass(70 * time.Second)
		s.hasRun("0+6s 1+0s")
	})
}

// losesTick returns a Locker to which the reply of the first tick is lost. It then calls lost, and
// does not reach Redis for a while.
func (s *schedule) losesTick(outage time.Duration, lost func()) *core.Locker {
	must(s.locker().Inspect(bg, "warm-up"))(s)
	var down atomic.Bool
	return s.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if down.Load() && time.Since(s.start) < outage {
			return errOpen
		}
		if err := send(cmds); !carries(cmds, "tick") || down.Swap(true) {
			return err
		}
		lost()
		cmds[0].SetErr(proxyError("ERR Connection timed out"))
		return cmds[0].Err()
	})
}

func TestATickIsRunAfterAnOutageThatBeginsAtItUntilTheNextIsDue(t *testing.T) {
	for outage, want := range map[time.Duration]string{31 * time.Second: "0+30s 1+0s", 131 * time.Second: "1+30s"} {
		t.Run(outage.String(), func(t *testing.T) {
			inFakeTime(t, func(w *world) {
				s := w.schedule(100 * time.Second)
				s.join(s.losesTick(outage, func() {}), idle)
				pass(150 * time.Second)
				s.hasRun(want)
			})
		})
	}
}

func TestAStopAtATickSaysThatItMayBeLost(t *testing.T) {
	inFakeTime(t, func(w *world) {
		ctx, cancel := context.WithCancel(bg)
		w.is(w.schedule(time.Hour).losesTick(0, cancel).Every(ctx, "job", time.Hour, func(context.Context, time.Time) error { return nil }), context.Canceled)
		w.mentions(w.logs.String(), "may have begun a tick")
	})
}

func TestBadJobsAreRefused(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l, fn := w.locker(), func(context.Context, time.Time) error { return nil }
		for _, interval := range []time.Duration{0, -time.Second, time.Microsecond, time.Second / 3, 1<<63 - 1} {
			w.is(l.Every(bg, "job", interval, fn), core.ErrInvalid)
		}
		for _, opt := range []core.LockOption{nil, shared, core.WithLimit(2), core.WithWait(0), core.WithoutRenewal(), core.WithMinHold(time.Second)} {
			w.is(l.Every(bg, "job", time.Second, fn, opt), core.ErrInvalid)
			w.is(l.Lead(bg, "job", func(context.Context) error { return nil }, opt), core.ErrInvalid)
		}
		w.is(l.Every(bg, "", time.Second, fn), core.ErrInvalid)
		w.is(l.Every(bg, "job", time.Second, nil), core.ErrInvalid)
		w.is(l.Lead(bg, "", func(context.Context) error { return nil }), core.ErrInvalid)
		w.is(l.Lead(bg, "job", nil), core.ErrInvalid)
		w.empty()

		time.AfterFunc(time.Minute, func() { _ = l.Close() })
		w.is(l.Every(bg, "job", time.Hour, fn), core.ErrClosed)
		w.is(l.Lead(bg, "job", func(context.Context) error { return nil }), core.ErrClosed)
	})
}

// century has one tick, the first, in the lifetime of these tests.
const century = 100 * 365 * 24 * time.Hour

// firstRound runs a job until it has let go of its lock, and returns the ticks that it ran.
func (w *world) firstRound(interval time.Duration, opts ...core.Option) (ticks []time.Time) {
	w.Helper()
	ctx, cancel := context.WithCancel(bg)
	defer cancel()
	l := w.locker(append(opts, core.WithObserver(func(_ context.Context, e core.Event) {
		if e.Kind == core.EventReleased {
			cancel()
		}
	}))...)
	w.is(l.Every(ctx, "job", interval, func(_ context.Context, tick time.Time) error {
		ticks = append(ticks, tick)
		return nil
	}, forAnHour), context.Canceled)
	return ticks
}

func TestATickThatHasBegunIsNotRunByTheNextProcess(t *testing.T) {
	everywhere(t, func(w *world) {
		equal(w, slices.EqualFunc(w.firstRound(century), []time.Time{time.Unix(0, 0)}, time.Time.Equal), true)
		equal(w, len(w.firstRound(century)), 0)
		key := keys.Of(w.prefix, "job").Tick()
		equal(w, strings.HasSuffix(key, "job\x1fe") && len(w.rdb.Get(bg, key).Val()) == len("0 ")+36 && w.rdb.TTL(bg, key).Val() > century, true)
	})
}

// Its clock starts in the year 2000, and stands still while it asks.
func TestTicksAreOnRedissClock(t *testing.T) {
	onFakeClock(t, func(w *world) {
		before := w.rdb.Time(bg).Val().Truncate(time.Hour)
		ticks := w.firstRound(time.Hour)
		if len(ticks) != 1 || ticks[0].Before(before) || ticks[0].After(w.rdb.Time(bg).Val()) || ticks[0].Unix()%3600 != 0 {
			w.Errorf("it ran %v, where Redis has %v", ticks, before)
		}
	})
}

func TestATickThatWasDueBeforeALossIsSkipped(t *testing.T) {
	privateOnFakeClock(t, func(w *world, server *redistest.Server) {
		ctx, cancel := context.WithCancel(bg)
		var runs atomic.Int64
		var first sync.WaitGroup
		defer first.Wait()
		defer cancel()
		first.Go(func() {
			_ = w.locker().Every(ctx, "job", century, func(context.Context, time.Time) error { runs.Add(1); return nil })
		})
		pass(time.Minute)
		equal(w, runs.Load(), 1)

		// The process that waits for its next tick notices, so a new one is not the first to meet the empty server.
		w.ok(server.Admin.FlushAll(bg).Err())
		pass(5 * time.Second)
		server.AgeMarkers(w, w.prefix, time.Minute)
		equal(w, len(w.firstRound(century)), 0)
		w.mentions(w.logs.String(), "a tick is skipped")

		w.ok(server.Admin.Del(bg, keys.Of(w.prefix, "job").Tick()).Err())
		equal(w, len(w.firstRound(time.Second)), 1)
	})
}

func TestLeadCampaignsAgainAfterALossAndAnOutage(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var down atomic.Bool
		var terms []string
		start, resigned := time.Now(), fmt.Errorf("an inner lock: %w", core.ErrLost)
		time.AfterFunc(30*time.Second, func() { down.Store(true) })
		time.AfterFunc(90*time.Second, func() { down.Store(false) })
		err := w.cutOff(&down).Lead(bg, "leader", func(ctx context.Context) error {
			terms = append(terms, time.Since(start).Truncate(10*time.Second).String())
			if len(terms) == 1 {
				w.ok(w.locker().ForceUnlock(bg, "leader"))
			} else if len(terms) == 3 {
				return resigned
			}
			<-ctx.Done()
			return ctx.Err()
		})
		equal(w, errors.Is(err, resigned), true)
		equal(w, strings.Join(terms, " "), "0s 0s 1m30s")
		w.empty()
	})
}

func TestOneLeadsAtATimeUntilItsContextEnds(t *testing.T) {
	inFakeTime(t, func(w *world) {
		var leaders, terms atomic.Int64
		atOnce(3, func(i int) {
			ctx, cancel := context.WithTimeout(bg, time.Duration(1+i)*time.Minute)
			defer cancel()
			time.Sleep(time.Duration(i) * time.Second)
			err := w.locker().Lead(ctx, "leader", func(ctx context.Context) error {
				if terms.Add(1); leaders.Add(1) > 1 {
					w.Error("two lead")
				}
				<-ctx.Done()
				leaders.Add(-1)
				return nil
			})
			if !errors.Is(err, context.DeadlineExceeded) {
				w.Errorf("got %v", err)
			}
		})
		equal(w, terms.Load(), 3)
	})
}

// Providers keep these, so they can never change.
func TestDerivedKeys(t *testing.T) {
	inFakeTime(t, func(w *world) {
		l := w.locker()
		for _, c := range []struct{ key, step, want string }{
			{"user:ann:k1", "charge", "6db5ca5d-1738-50cd-8fd1-fd74ba235c9f"},
			{"user:ann:k1", "refund", "2d73bd22-b015-57bf-9fb0-dd186421171a"},
			{"user:ann:k1c", "harge", "c25eb9b3-339c-585d-8438-1c6b103b2e98"},
			{"user:ann:k1", "", "69ae09f7-8426-5c45-9b81-34d3efefe6e1"},
			{"user:bob:k1", "é", "a46d54f7-c4a4-559a-86f5-9003b2855b97"},
		} {
			for range 2 {
				_, _, err := l.Once(bg, c.key, nil, func(ctx context.Context) ([]byte, error) {
					equal(w, must(core.DeriveKey(ctx, c.step))(w), c.want)
					return nil, errOpen
				}, core.WithRerun())
				w.is(err, errOpen)
			}
		}
		w.is(errOf(core.DeriveKey(bg, "charge")), core.ErrInvalid)
	})
}
