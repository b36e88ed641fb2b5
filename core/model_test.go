package core_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// ticket is the model's view of one call.
type ticket struct {
	name    string
	mode    int // 0 exclusive, -1 shared, else the limit
	minHold bool
	token   string
	lock    *core.Lock
	waiter  <-chan outcome
	cancel  context.CancelFunc
}

func (t *ticket) options() []core.LockOption {
	opts := []core.LockOption{core.WithTTL(time.Hour)}
	if t.minHold {
		opts = append(opts, core.WithMinHold(time.Hour))
	}
	if t.mode < 0 {
		return append(opts, shared)
	} else if t.mode > 0 {
		return append(opts, core.WithLimit(t.mode))
	}
	return opts
}

// nameModel is all that a lock is meant to be.
type nameModel struct {
	holders, queue []*ticket
	fence          int64
}

func (n *nameModel) admits(mode int) bool {
	return len(n.holders) == 0 || n.holders[0].mode == mode && (mode < 0 || len(n.holders) < mode)
}

func (n *nameModel) free(mode int) bool { return len(n.queue) == 0 && n.admits(mode) }

// machine drives Lockers and the model with the same steps.
type machine struct {
	*world
	lockers []*core.Locker
	names   map[string]*nameModel
	handles []*ticket // granted and not yet unlocked by handle
	results map[string]string
}

var modelNames = []string{"a", "b"}

func (m *machine) draw(t *rapid.T) (*core.Locker, *ticket) {
	return m.lockers[rapid.IntRange(0, 1).Draw(t, "locker")], &ticket{
		name:    rapid.SampledFrom(modelNames).Draw(t, "name"),
		mode:    rapid.SampledFrom([]int{0, -1, 1, 2}).Draw(t, "mode"),
		minHold: rapid.IntRange(0, 7).Draw(t, "min hold") == 7,
	}
}

func (m *machine) handle(t *rapid.T) (k *ticket, holds bool) {
	if len(m.handles) == 0 {
		t.Skip()
	}
	k = m.handles[rapid.IntRange(0, len(m.handles)-1).Draw(t, "handle")]
	return k, slices.Contains(m.names[k.name].holders, k)
}

func (m *machine) grant(k *ticket, lock *core.Lock) {
	k.lock, k.token = lock, lock.Token()
	m.names[k.name].holders = append(m.names[k.name].holders, k)
	m.handles = append(m.handles, k)
}

func (m *machine) release(k *ticket) {
	n := m.names[k.name]
	if i := slices.Index(n.holders, k); i >= 0 && k.minHold {
		n.holders[i] = &ticket{mode: k.mode, token: k.token + "\x1freleased"}
	} else if i >= 0 {
		n.holders = slices.Delete(n.holders, i, i+1)
	}
}

func expect(t *rapid.T, err error, succeeds bool, otherwise error) {
	t.Helper()
	if succeeds && err != nil || !succeeds && !errors.Is(err, otherwise) {
		t.Fatalf("got %v; the model says success is %t, or else %v", err, succeeds, otherwise)
	}
}

func (m *machine) steps() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"try": func(t *rapid.T) {
			l, k := m.draw(t)
			lock, err := l.TryLock(bg, k.name, k.options()...)
			if expect(t, err, m.names[k.name].free(k.mode), core.ErrHeld); err == nil {
				m.grant(k, lock)
			}
		},
		"wait": func(t *rapid.T) {
			l, k := m.draw(t)
			if m.names[k.name].free(k.mode) {
				m.grant(k, must(l.Lock(bg, k.name, k.options()...))(m))
				return
			}
			var ctx context.Context
			ctx, k.cancel = context.WithCancel(m.Context())
			k.waiter = m.queue(ctx, l, k.name, k.options()...)
			m.names[k.name].queue = append(m.names[k.name].queue, k)
		},
		"give up": func(t *rapid.T) {
			n := m.names[rapid.SampledFrom(modelNames).Draw(t, "name")]
			if len(n.queue) == 0 {
				t.Skip()
			}
			i := rapid.IntRange(0, len(n.queue)-1).Draw(t, "waiter")
			n.queue[i].cancel()
			expect(t, redistest.Receive(m, n.queue[i].waiter).err, false, context.Canceled)
			n.queue = slices.Delete(n.queue, i, i+1)
		},
		"both names": func(t *rapid.T) {
			l, k := m.draw(t)
			k.minHold = false
			err := l.DoAll(bg, modelNames, func(context.Context) error { return nil }, append(k.options(), core.WithWait(0))...)
			expect(t, err, m.names["a"].free(k.mode) && m.names["b"].free(k.mode), core.ErrHeld)
		},
		"expire": func(t *rapid.T) {
			l, k := m.draw(t)
			if k.minHold = false; !m.names[k.name].free(k.mode) {
				t.Skip()
			}
			lock := m.take(l, k.name, k.options()...) // which the model never has
			m.expire(k.name, lock.Token())
			m.findsLost(lock)
		},
		"unlock": func(t *rapid.T) {
			k, holds := m.handle(t)
			expect(t, k.lock.Unlock(bg), holds, core.ErrLost)
			m.release(k)
			m.handles = slices.DeleteFunc(m.handles, func(other *ticket) bool { return other == k })
		},
		"unlock by token": func(t *rapid.T) {
			k, holds := m.handle(t)
			expect(t, m.lockers[0].Unlock(bg, k.name, k.token), holds, core.ErrNotHeld)
			m.release(k)
		},
		"force": func(t *rapid.T) {
			l, k := m.draw(t)
			expect(t, l.ForceUnlock(bg, k.name), len(m.names[k.name].holders) > 0, core.ErrNotHeld)
			m.names[k.name].holders = nil
		},
		"extend": func(t *rapid.T) {
			k, holds := m.handle(t)
			expect(t, k.lock.Extend(bg, time.Hour), holds, core.ErrLost)
		},
		"fence": m.stepFence,
		"foreign": func(t *rapid.T) {
			_, k := m.draw(t)
			n := m.names[k.name]
			if set := m.rdb.SetNX(bg, m.prefix+k.name, "foreign", time.Hour).Val(); set != (len(n.holders) == 0) {
				t.Fatalf("SET NX gave %t beside %d holders", set, len(n.holders))
			} else if set {
				n.holders = []*ticket{{token: "foreign"}}
			}
		},
		"once": m.stepOnce,
		"":     m.compare,
	}
}

func (m *machine) stepFence(t *rapid.T) {
	k, holds := m.handle(t)
	if !holds {
		t.Skip()
	}
	fence, err := k.lock.Fence(bg)
	if expect(t, err, k.mode == 0, core.ErrInvalid); err == nil && fence < m.names[k.name].fence {
		t.Fatalf("fence %d follows %d", fence, m.names[k.name].fence)
	}
	m.names[k.name].fence = max(fence, m.names[k.name].fence)
}

func (m *machine) stepOnce(t *rapid.T) {
	l, k := m.draw(t)
	stored, done := m.results[k.name]
	if k.minHold {
		expect(t, l.Forget(bg, k.name), done, core.ErrNotHeld)
		delete(m.results, k.name)
	} else if got := once(m.world, l, k.name, fmt.Sprint(k.mode)); !done && got == fmt.Sprint(k.mode) {
		m.results[k.name] = got
	} else if got != "replayed "+stored {
		t.Fatalf("got %q; the model has %q", got, stored)
	}
}

// compare serves the model's queues, and waits until Redis agrees with it.
func (m *machine) compare(t *rapid.T) {
	await(m, "no call is on its way", func() bool { return m.lockers[0].Quiet() && m.lockers[1].Quiet() })
	for _, name := range modelNames {
		n := m.names[name]
		for len(n.queue) > 0 && n.admits(n.queue[0].mode) {
			m.grant(n.queue[0], m.granted(n.queue[0].waiter))
			n.queue = n.queue[1:]
		}
		var got, want []string
		for _, k := range n.holders {
			want = append(want, k.token)
		}
		slices.Sort(want)
		var info core.Info
		if !redistest.Poll(func() bool {
			info, got = must(m.lockers[0].Inspect(bg, name))(m), nil
			for _, holder := range info.Holders {
				got = append(got, holder.Token)
			}
			slices.Sort(got)
			return slices.Equal(got, want) && (info.Mode == core.ModeFree) == (len(want) == 0) && info.Waiters == len(n.queue)
		}) {
			t.Fatalf("Redis has %+v; the model has %q and %d waiters", info, want, len(n.queue))
		}
	}
}

func TestRandomSequencesAgreeWithTheModel(t *testing.T) {
	redistest.Seed(t)
	standalone(t).agreesWithTheModel()
}

// Not parallel: it changes a flag.
func TestEmbeddedRedisAgreesWithTheModel(t *testing.T) {
	redistest.Seed(t)
	w := embeddedWorld(t)
	if checks := flag.Lookup("rapid.checks"); checks.Value.String() == checks.DefValue { // its Lua is slow
		w.ok(checks.Value.Set("20"))
		defer func() { w.ok(checks.Value.Set(checks.DefValue)) }()
	}
	w.agreesWithTheModel()
}

func (w *world) agreesWithTheModel() {
	rapid.Check(w.T, func(t *rapid.T) {
		w.prefix = newPrefix()
		m := &machine{w, []*core.Locker{w.locker(), w.locker()}, map[string]*nameModel{"a": {}, "b": {}}, nil, map[string]string{}}
		defer func() {
			for _, l := range m.lockers {
				_ = l.Close()
			}
			for _, k := range m.handles {
				_ = k.lock.Unlock(bg)
			}
			for _, key := range w.keys() {
				if w.rdb.PTTL(bg, key).Val() == -1 {
					t.Errorf("%q never expires", key)
				}
				w.rdb.Del(bg, key)
			}
		}()
		t.Repeat(m.steps())
	})
}
