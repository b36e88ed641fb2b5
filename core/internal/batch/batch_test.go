package batch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

const timeout = 2 * time.Second

var (
	bg       = context.Background()
	errReset = errors.New("connection reset")
)

// refusal is an error as Redis sends it.
type refusal string

func (r refusal) Error() string { return string(r) }
func (refusal) RedisError()     {}

// A sent is a round trip that waits for the test to answer it.
type sent struct {
	cmds     []redis.Cmder
	answered chan struct{}
}

// answer gives each command its value, or its error.
func (s sent) answer(replies ...any) {
	for i, reply := range replies {
		if err, failed := reply.(error); failed {
			s.cmds[i].SetErr(err)
		} else {
			s.cmds[i].(interface{ SetVal(any) }).SetVal(reply)
		}
	}
	close(s.answered)
	synctest.Wait()
}

// rig is a Batcher in fake time, whose Redis is the test. It is the client's hook,
// and lets nothing past.
type rig struct {
	*testing.T
	*Batcher
	trips       chan sent
	oneKeyspace atomic.Bool

	pings atomic.Int64
	pong  atomic.Pointer[func(redis.Cmder)] // answers a ping. By default none is answered.

	crossSlots atomic.Int64
	unfinished chan string
}

func (*rig) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r *rig) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		return r.ProcessPipelineHook(nil)(ctx, []redis.Cmder{cmd})
	}
}

func (r *rig) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, cmds []redis.Cmder) error {
		if cmds[0].Name() == "ping" {
			r.pings.Add(1)
			if pong := r.pong.Load(); pong != nil {
				(*pong)(cmds[0])
			}
			return cmds[0].Err()
		}
		s := sent{cmds, make(chan struct{})}
		r.trips <- s
		select {
		case <-s.answered:
			return cmds[0].Err()
		case <-r.Context().Done():
			return redis.ErrClosed
		}
	}
}

func inRig(t *testing.T, replicas int, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, trips: make(chan sent, 100), unfinished: make(chan string, 100)}
		r.oneKeyspace.Store(true)
		rdb := redis.NewClient(&redis.Options{Addr: "127.0.0.1:0"})
		rdb.AddHook(r)
		r.Batcher = New(Config{
			Client: rdb, Script: "source", Timeout: timeout, Replicas: replicas, Reload: func() {},
			OneKeyspace: r.oneKeyspace.Load, CrossSlot: func() { r.crossSlots.Add(1) },
			Unfinished: func(keys []string) { r.unfinished <- keys[0] },
		})
		r.digest = "digest"
		t.Cleanup(func() {
			time.Sleep(2 * forgetAfter * timeout) // a goroutine that is left after this fails the test
			_ = rdb.Close()
		})
		test(r)
	})
}

func (r *rig) op(name string) *Op { return r.opOf(Acquire, name) }

func (r *rig) opOf(class Class, name string) *Op {
	return r.NewOp(class, []string{name}, []string{"do"})
}

func (r *rig) start(op *Op) *Op {
	r.Start(op)
	synctest.Wait()
	return op
}

// next waits for a round trip, and checks its commands.
func (r *rig) next(want string) sent {
	r.Helper()
	s := <-r.trips
	var got string
	for _, cmd := range s.cmds {
		got += fmt.Sprint(cmd.Args())
		if cmd.Name() != "wait" && !cmd.NoRetry() {
			r.Errorf("go-redis may send %v again", cmd.Args())
		}
	}
	if got != want {
		r.Fatalf("sent %s, want %s", got, want)
	}
	return s
}

func alone(name string) string { return "[evalsha digest 1 " + name + " do]" }

// crowd starts n Ops, one after another.
func (r *rig) crowd(class Class, n int) {
	for range n {
		r.start(r.opOf(class, "crowd"))
	}
}

// occupy keeps both workers of a lane busy, so that what follows forms one batch.
func (r *rig) occupy(class Class) (free func()) {
	var trips []sent
	for range baseWorkers {
		r.start(r.opOf(class, "busy"))
		trips = append(trips, <-r.trips)
	}
	return func() { trips[0].answer(refusal("NOAUTH")) }
}

func (r *rig) ends(op *Op, number int64, err error, doubt bool) Reply {
	r.Helper()
	got := r.Wait(bg, nil, op)
	if got.Number != number || !errors.Is(got.Err, err) || got.Doubt != doubt || (got.Kind == Unanswered) != (err != nil) {
		r.Fatalf("got %+v, want %d, %v and doubt %t", got, number, err, doubt)
	}
	return got
}

func TestOpsThatFindNoFreeWorkerShareOneCall(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		free := r.occupy(Acquire)
		a, cancelled, b, c := r.start(r.op("a")), r.start(r.op("cancelled")), r.start(r.op("b")), r.start(r.op("c"))
		stop := make(chan struct{})
		close(stop)
		if reply := r.Wait(bg, stop, cancelled); reply.Doubt || reply.Err == nil {
			r.Errorf("an Op that was never sent ended with %+v", reply)
		}
		free()
		r.next("[evalsha digest 3 a b c do do do]").answer([]any{int64(7), refusal("WRONGTYPE"), "text"})
		r.ends(a, 7, nil, false)
		r.ends(b, 0, refusal("WRONGTYPE"), true)
		if reply := r.ends(c, 0, nil, false); reply.Kind != Text || reply.Text != "text" {
			r.Errorf("got %+v", reply)
		}
	})
}

func TestOpsShareOnlyThePipelineUnlessTheKeyspaceIsOne(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.oneKeyspace.Store(false)
		free := r.occupy(Acquire)
		a, b := r.start(r.op("a")), r.start(r.op("b"))
		free()
		r.next(alone("a")+alone("b")).answer([]any{int64(2)}, refusal("NOSCRIPT"))
		r.next("[eval source 1 b do]").answer(int64(1))
		r.ends(a, 2, nil, false)
		r.ends(b, 1, nil, false)
	})
}

func TestSourceGoesWithOneCallAndWithMoreOnlyIfThatWasNotEnough(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.oneKeyspace.Store(false)
		free := r.occupy(Acquire)
		var ops []*Op
		for _, name := range []string{"a", "b", "c", "d", "e", "f"} {
			ops = append(ops, r.start(r.op(name)))
		}
		free()
		source := func(name string) string { return "[eval source 1 " + name + " do]" }
		no, is := refusal("NOSCRIPT"), func(n int64) []any { return []any{n} }
		r.next(alone("a")+alone("b")+alone("c")+alone("d")+alone("e")+alone("f")).answer(no, no, no, no, no, no)
		r.next(source("a")+alone("b")+alone("c")+alone("d")+alone("e")+alone("f")).answer(is(0), no, is(2), no, no, no)
		r.next(source("b")+source("d")+alone("e")+alone("f")).answer(is(1), is(3), no, is(5))
		r.next(source("e")).answer(is(4))
		for i, op := range ops {
			r.ends(op, int64(i), nil, false)
		}
	})
}

func TestSourceThatIsRefusedAsMissingIsNotSentForEver(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		a := r.start(r.op("a"))
		r.next(alone("a")).answer(refusal("NOSCRIPT"))
		r.next("[eval source 1 a do]").answer(refusal("NOSCRIPT"))
		r.ends(a, 0, refusal("NOSCRIPT"), false)
	})
}

func TestRefusedSharedCallIsTriedOneByOne(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		free := r.occupy(Acquire)
		a, b := r.start(r.op("a")), r.start(r.op("b"))
		free()
		r.next("[evalsha digest 2 a b do do]").answer(refusal("NOPERM"))
		r.next(alone("a")+alone("b")).answer(refusal("NOPERM"), int64(1))
		r.ends(a, 0, refusal("NOPERM"), false)
		r.ends(b, 1, nil, false)
	})
}

func TestRetryRemembersWhetherAnAttemptMayHaveRun(t *testing.T) {
	for _, c := range []struct {
		reply any
		doubt bool
	}{
		{refusal("LOADING"), false}, {redis.ErrPoolTimeout, false}, {&net.OpError{Op: "dial", Err: errReset}, false},
		{refusal("ERR Connection timed out"), true}, {errReset, true}, {&net.OpError{Op: "read", Err: errReset}, true}, {redis.Nil, true},
		{&net.OpError{Op: "write", Err: errReset}, true}, // the first commands of a pipeline may have got through
		{nil, true}, {int64(0), true}, {int64(2), true}, {"OK", true}, {[]any{}, true}, {[]any{nil}, true}, {[]any{int64(0), int64(1)}, true},
	} {
		inRig(t, 0, func(r *rig) {
			a := r.start(r.op("a"))
			r.next(alone("a")).answer(c.reply)
			r.next(alone("a")).answer(refusal("BUSY script"))
			last, sentAt := r.next(alone("a")), time.Now()
			time.Sleep(time.Second)
			last.answer([]any{int64(0)})
			if reply := r.ends(a, 0, nil, c.doubt); !reply.Sent.Equal(sentAt) {
				r.Errorf("Sent is off by %v", reply.Sent.Sub(sentAt))
			}
		})
	}
}

func TestErrorFromInsideTheScriptIsFinal(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		a := r.start(r.op("a"))
		r.next(alone("a")).answer([]any{refusal("TRYAGAIN")})
		r.next(alone("a")).answer([]any{refusal("ERR in the script")})
		if reply := r.ends(a, 0, refusal("ERR in the script"), true); errors.Is(reply.Err, ErrTimeout) {
			r.Error("it was tried again")
		}
	})
}

func TestStubbornOpOutlastsRefusalsButNotItsClient(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		a := r.op("a")
		a.Stubborn = true
		r.start(a)
		r.next(alone("a")).answer(refusal("OOM command not allowed"))
		r.next(alone("a")).answer(redis.ErrClosed)
		r.ends(a, 0, redis.ErrClosed, true)
	})
}

func TestShortcutIsTriedOnceAndOnlyItsOKCounts(t *testing.T) {
	for _, c := range []struct {
		reply         any
		script, doubt bool
	}{{"OK", false, false}, {redis.Nil, true, false}, {nil, true, true}, {int64(1), true, true}, {errReset, true, true}} {
		inRig(t, 0, func(r *rig) {
			a := r.op("a")
			a.Shortcut = []any{"set", "a"}
			r.start(a)
			r.next("[set a]").answer(c.reply)
			want := int64(1)
			if c.script {
				want = -5
				r.next(alone("a")).answer([]any{want})
			}
			r.ends(a, want, nil, c.doubt)
		})
	}
}

func TestDurableSuccessCountsOnlyOnceTheReplicasHaveIt(t *testing.T) {
	inRig(t, 2, func(r *rig) {
		const withWait = "[evalsha digest 1 a do][wait 2 500]"
		durable := func() *Op {
			a := r.op("a")
			a.Durable = true
			return r.start(a)
		}
		a := durable()
		for _, confirmed := range []any{int64(1), nil, errReset, int64(2)} {
			r.next(withWait).answer(int64(1), confirmed)
		}
		r.ends(a, 1, nil, true)

		a = durable() // a fence, or an attempt's number, is a success too
		r.next(withWait).answer([]any{int64(7)}, int64(1))
		if len(a.replied) > 0 {
			r.Fatal("a reply that one replica lacks was delivered")
		}
		r.next(withWait).answer([]any{int64(8)}, int64(2))
		r.ends(a, 8, nil, true)

		a = durable()
		r.next(withWait).answer([]any{int64(0)}, int64(0))
		r.ends(a, 0, nil, false)
	})
}

func TestFirstAnswerIsTheReplyAndAnyOtherAttemptIsLate(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		var late atomic.Int64
		a := r.op("a")
		a.Deadline, a.Late = time.Now().Add(2*timeout), func() { late.Add(1) }
		r.start(a)
		began := time.Now()
		stuck, retry := r.next(alone("a")), r.next(alone("a"))
		stuck.answer([]any{int64(1)})
		if reply := r.ends(a, 1, nil, true); !reply.Sent.Equal(began) {
			r.Errorf("the first attempt's reply counts from %v later", reply.Sent.Sub(began))
		}
		if retry.answer([]any{int64(2)}); late.Load() != 1 {
			r.Error("Late was not called")
		}

		for reply, wantLate := range map[any]int64{int64(1): 1, errReset: 1, refusal("BUSY script"): 0} {
			late.Store(0)
			b := r.op("b")
			b.Late = a.Late
			r.start(b)
			overdue := r.next(alone("b"))
			r.ends(b, 0, ErrTimeout, true)
			if overdue.answer(reply); late.Load() != wantLate {
				r.Errorf("after %v Late was called %d times", reply, late.Load())
			}
		}
	})
}

func TestOpThatAWorkerMayStillHaveIsNotRecycled(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		var late atomic.Int64
		retried, overdue := r.op("retried"), r.op("overdue")
		retried.Deadline = time.Now().Add(2 * timeout)
		retried.Late = func() { late.Add(1) }
		overdue.Late = retried.Late
		r.start(retried)
		r.start(overdue)
		stuck := []sent{r.next(alone("retried")), r.next(alone("overdue"))}
		r.next(alone("retried")).answer(int64(1))
		r.ends(retried, 1, nil, true)
		r.ends(overdue, 0, ErrTimeout, true)
		for _, s := range stuck {
			s.answer(int64(1))
		}
		if late.Load() != 2 {
			r.Errorf("%d of 2 late attempts found their Op as it was", late.Load())
		}
	})
}

func TestStalledRenewalsGetAnotherWorker(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.occupy(Renew)
		began := time.Now()
		renewal := r.start(r.opOf(Renew, "a"))
		r.next(alone("a")).answer(int64(1))
		r.ends(renewal, 1, nil, false)
		if took := time.Since(began); took < stallAfter || took > stallAfter+maxTick || !r.Quiet() {
			r.Errorf("it took %v, and quiet is %t", took, r.Quiet())
		}
	})
}

func TestCrowdGetsAWorkerOfItsOwnUpToALimit(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		free := r.occupy(Acquire)
		var extra []sent
		for range maxWorkers - baseWorkers {
			if r.crowd(Acquire, worthATrip-1); len(r.trips) > 0 {
				r.Fatal("too few Ops left while the workers were busy")
			}
			if r.crowd(Acquire, 1); len(r.trips) != 1 {
				r.Fatal("enough Ops did not leave")
			}
			extra = append(extra, <-r.trips)
		}
		if r.crowd(Acquire, worthATrip); len(r.trips) > 0 {
			r.Fatal("there are too many round trips in flight")
		}
		free()
		extra = append(extra, <-r.trips)

		// An Op that is alone waits until fewer than baseWorkers are in flight, and no longer.
		last := r.start(r.op("last"))
		for _, s := range extra {
			if len(r.trips) > 0 {
				r.Fatal("one Op took a worker beyond the base")
			}
			s.answer(int64(1))
		}
		r.next(alone("last")).answer(int64(1))
		r.ends(last, 1, nil, false)
	})
}

func TestFullLaneRefusesOnlyWhatNothingElseBounds(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		r.occupy(Release)
		for range maxWorkers - baseWorkers {
			r.crowd(Release, worthATrip)
		}
		release := func() *Op {
			op := r.opOf(Release, "a")
			op.Deadline = time.Now().Add(maxTick)
			return op
		}
		var refusedAt []int
		for i := range MaxBacklog + 1 {
			op := release()
			op.Then = func(reply Reply) {
				if errors.Is(reply.Err, ErrBacklog) {
					refusedAt = append(refusedAt, i)
				}
			}
			r.Go(op)
		}
		if fmt.Sprint(refusedAt) != fmt.Sprint([]int{MaxBacklog}) || r.Quiet() {
			r.Errorf("refused were %v, and quiet is %t", refusedAt, r.Quiet())
		}
		r.ends(r.start(release()), 0, ErrTimeout, false)
	})
}

func TestGoroutinesEndOnceThereIsNoWork(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		running := func() bool {
			synctest.Wait()
			r.mu.Lock()
			defer r.mu.Unlock()
			return r.watching
		}
		work := func() { r.start(r.op("a")); r.next(alone("a")).answer(int64(1)) }
		work()
		lingered := running()
		time.Sleep(maxIdle + maxTick)
		if !lingered || running() {
			r.Errorf("it lingered: %t, and still runs: %t", lingered, running())
		}
		work()
		if r.StopLingering(); running() {
			r.Error("an idle worker was kept")
		}
		if work(); running() {
			r.Error("a later worker was kept")
		}
	})
}

func TestPauseGrowsInTwoSteps(t *testing.T) {
	for tries, want := range map[int]int64{0: 5, 4: 80, 5: 160, 35: 160, 36: 320, 38: 1280, 1000: 1280} {
		if got := pause(tries); got.Milliseconds() != want {
			t.Errorf("after %d tries the pause is %v", tries, got)
		}
	}
}

func TestCallerWhoseTimeIsUpIsToldTheLastError(t *testing.T) {
	const unlisted = refusal("ERR something new")
	inRig(t, 0, func(r *rig) {
		a := r.start(r.op("a"))
		r.next(alone("a")).answer(unlisted)
		ctx, cancel := context.WithTimeout(r.Context(), 0)
		defer cancel()
		if err := r.Wait(ctx, nil, a).Err; !errors.Is(err, context.DeadlineExceeded) || !errors.Is(err, unlisted) {
			r.Errorf("got %v", err)
		}
	})
}
