package core_test

import (
	"bytes"
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// carries reports whether one of the commands has one of the words as an argument.
func carries(cmds []redis.Cmder, words ...string) bool {
	return slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool {
		return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(cmd.Args(), any(word)) })
	})
}

func isGrant(cmd redis.Cmder) bool {
	replies, _ := cmd.(interface{ Int64Slice() ([]int64, error) }).Int64Slice()
	return len(replies) == 1 && replies[0] > 0
}

// departure stages a waiter that Redis has granted the lock, but that is
// cancelled before it knows. The message of the hand-off then reaches its Locker,
// and is dealt with, before the waiter's own undoing reaches Redis.
type departure struct {
	*world
	leaver   *core.Locker
	ctx      context.Context
	messages chan struct{}
	undoing  atomic.Bool // the undoing has left its queue, and waits for undo
	undo     chan struct{}
	answered chan struct{} // to whatever the message made the Locker send
}

func (w *world) departure(ask, undo string) *departure {
	ctx, cancel := context.WithCancel(bg)
	d := &departure{world: w, ctx: ctx, messages: make(chan struct{}), undo: make(chan struct{}), answered: make(chan struct{}, 10)}
	proxy := redistest.NewProxy(w, w.target.Addrs[0])
	proxy.BeforeReply(func(reply []byte) {
		if bytes.Contains(reply, []byte("message")) {
			select {
			case <-d.messages:
			case <-w.Context().Done():
			}
		}
	})
	rdb := w.client(redistest.Target{Addrs: []string{proxy.Addr}})
	rdb.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, undo) {
			d.undoing.Store(true)
			select {
			case <-d.undo:
			case <-w.Context().Done():
			}
		}
		err := send(cmds)
		if carries(cmds, ask) && isGrant(cmds[0]) {
			cancel()
			<-w.Context().Done() // the reply never comes
		} else if carries(cmds, "decline", "release") {
			d.answered <- struct{}{}
		}
		return err
	}))
	d.leaver = w.lockerOn(rdb)
	w.Cleanup(cancel)
	return d
}

// play runs from the hand-off until just before the undoing.
func (d *departure) play(handOff func(), left <-chan error) {
	d.subscribed(d.leaver)
	handOff()
	d.is(redistest.Receive(d, left), context.Canceled)
	// Sooner, the answer to the message could share the undoing's batch, and wait with it.
	await(d.world, "the undoing is held up", d.undoing.Load)
	close(d.messages)
	redistest.Receive(d, d.answered)
}

func TestLateMessageForACancelledOnceWaiterLeavesNoUnknownOutcome(t *testing.T) {
	w := standalone(t)
	l, d := w.locker(), w.departure("claim", "unclaim")
	fail, failed, left, next := make(chan struct{}), make(chan error, 1), make(chan error, 1), make(chan error, 1)
	work := func(context.Context) ([]byte, error) { return nil, nil }
	go func() {
		failed <- onceErr(l.Once(bg, "k", nil, func(ctx context.Context) ([]byte, error) { <-fail; return changesNothing(ctx) }))
	}()
	await(w, "the first attempt runs", func() bool { return w.rdb.Exists(bg, w.recordKey("k")).Val() == 1 })
	go func() { left <- onceErr(d.leaver.Once(d.ctx, "k", nil, work, core.WithTTL(time.Hour))) }()
	await(w, "the leaver waits", func() bool { return d.leaver.Seated() == 1 })
	go func() { next <- onceErr(l.Once(bg, "k", nil, work)) }()
	await(w, "the next one waits", func() bool { return l.Seated() == 1 })

	d.play(func() { close(fail); w.is(redistest.Receive(w, failed), errBank) }, left)
	if claim := w.rdb.Get(bg, w.prefix+"once\x1fk").Val(); claim == "" || !strings.Contains(w.rdb.Get(bg, w.recordKey("k")).Val(), claim[:36]) {
		w.Error("the claim was passed on while its record said that an attempt had begun")
	}
	close(d.undo)
	w.ok(redistest.Receive(w, next))
}

func TestLateMessageForACancelledWaiterCostsNoMinimumHold(t *testing.T) {
	w := standalone(t)
	l, d := w.locker(), w.departure("acquire", "leave")
	k, left := w.take(l, "n"), make(chan error, 1)
	go func() { left <- errOf(d.leaver.Lock(d.ctx, "n", core.WithMinHold(time.Hour))) }()
	await(w, "the leaver waits", func() bool { return d.leaver.Seated() == 1 })
	d.play(func() { w.ok(k.Unlock(bg)) }, left)
	close(d.undo)
	w.emptied()
}

// Served one for each re-check, the readers would take many seconds.
func TestReadersWhoseConfirmationFailedAreServedTogether(t *testing.T) {
	const readers = 50
	var redisIs outage
	hookedInFakeTime(t, redisIs.pass, func(w *world, l *core.Locker) {
		k := w.take(w.locker(), "n")
		served := w.readersWait(l, readers)
		w.subscribed(l)
		pass(time.Second) // so that they do not trust a message

		redisIs.on.Store(true)
		w.ok(k.Unlock(bg))
		pass(2300 * time.Millisecond) // over one timeout, and under two
		equal(w, len(served), 0)
		redisIs.on.Store(false)
		pass(time.Second)
		equal(w, len(served), readers)
		for range readers {
			w.ok(<-served)
		}
	})
}

// readersWait queues so many readers for "n", and returns where their errors go.
func (w *world) readersWait(l *core.Locker, readers int) chan error {
	served := make(chan error, readers)
	for range readers {
		go func() { served <- errOf(l.Lock(bg, "n", shared, core.WithoutRenewal())) }()
	}
	await(w, "all wait", func() bool { return l.Seated() == readers })
	return served
}

// deaf returns a Locker that cannot subscribe.
func (w *world) deaf() (*core.Locker, *redistest.Proxy) {
	l, proxy := w.proxied()
	proxy.Set(resetting("subscribe"))
	return l, proxy
}

func TestShortLeasesWithoutMessagesAreServedInOrder(t *testing.T) {
	inFakeTime(t, func(w *world) {
		holder, short := w.locker(), core.WithTTL(100*time.Millisecond)
		one, _ := w.deaf()
		other, _ := w.deaf()
		for _, next := range []*core.Locker{one, other} {
			k := w.take(holder, "n")
			first, second := w.queue(bg, one, "n", short), w.queue(bg, next, "n", short)
			w.ok(k.Unlock(bg))
			k = w.granted(first)
			equal(w, len(second), 0)
			w.ok(k.Unlock(bg))
			w.ok(w.granted(second).Unlock(bg))
		}
	})
}

// Their leases begin together, so readers who ask one after another run out of time.
func TestReadersWithoutMessagesConfirmTogether(t *testing.T) {
	const readers = 100
	inFakeTime(t, func(w *world) {
		l, proxy := w.deaf()
		k := w.take(w.locker(), "n")
		served := w.readersWait(l, readers)
		var trips atomic.Int64
		proxy.Set(func(request []byte) redistest.Fault {
			if redistest.Carries(request, "acquire") {
				trips.Add(1)
				time.Sleep(5 * time.Millisecond) // the network
			}
			return resetting("subscribe")(request)
		})
		w.ok(k.Unlock(bg))
		for range readers {
			w.ok(redistest.Receive(w, served))
		}
		if n := trips.Load(); n > readers/2 {
			w.Errorf("%d readers took %d round trips", readers, n)
		}
	})
}
