//go:build unix

package faults

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A party is a Locker in the suite's own process. Its calls go into the history, as a worker's do.
type party struct {
	*core.Locker
	name    string
	history *history
	ttl     time.Duration // the default, or the most that a grace allows
	leave   func()
}

func (s *suite) newParty(target redistest.Target) *party {
	rdb := target.Client()
	l, err := core.New(rdb, s.options()...)
	s.ok(err)
	p := &party{Locker: l, name: s.unique("party"), history: s.history, ttl: cmp.Or(s.Grace, 10*time.Second)}
	p.leave = sync.OnceFunc(func() {
		s.history.add(goneFromNow(p.name))
		s.ok(errors.Join(l.Close(), rdb.Close()))
	})
	s.Cleanup(p.leave)
	return p
}

// unique returns a name that starts so, and that nothing has had.
func (s *suite) unique(start string) string { return fmt.Sprint(start, s.serial.Add(1)) }

// serve waits until a party has been granted a name that starts so.
func (s *suite) serve(p *party, start string) {
	s.await("a lock is granted", func() bool { return p.Do(bg, s.unique(start), nothing, core.WithTTL(lease)) == nil })
}

// once calls Once without waiting. If the key runs, it calls work, and ends so.
func (p *party) once(key string, end ending, work func()) error {
	run := event{Kind: "run", By: p.name, Names: []string{key}, From: now(), End: end}
	result, replayed, err := p.Once(bg, key, nil, func(ctx context.Context) ([]byte, error) {
		if err := run.begin(ctx); err != nil {
			return nil, err
		}
		p.history.add(run)
		if work(); end == fails {
			return nil, errFailed
		}
		return []byte(run.ID), nil
	}, core.WithTTL(p.ttl), core.WithWait(0))
	if read, ok := run.read(result, replayed, err); ok {
		p.history.add(read)
	}
	p.history.add(event{Kind: "once " + outcome(err)})
	return err
}

// pay is once with work that succeeds.
func (p *party) pay(key string) error { return p.once(key, succeeds, func() {}) }

// payForGood pays, and sees that Redis has the result. From then on the key may not become unknown.
func (p *party) payForGood(key string) error {
	if err := p.pay(key); err != nil {
		return err
	}
	if err := p.pay(key); err != nil {
		return err
	}
	p.history.add(event{Kind: "stored", Names: []string{key}, To: now()})
	return nil
}

// witnessed is a party's hold.
type witnessed struct {
	*core.Lock
	name    string
	alive   event
	history *history
}

func (p *party) tryToHold(name string, opts ...core.LockOption) (*witnessed, error) {
	asked := now()
	lock, err := p.TryLock(bg, name, opts...)
	p.history.add(event{Kind: "witness " + outcome(err)})
	if err != nil {
		return nil, err
	}
	w := &witnessed{lock, name, event{Kind: "alive", By: p.name, ID: lock.Token(), Names: []string{name}, From: asked}, p.history}
	w.noteAlive()
	return w, nil
}

// challenge asks for the name of another's hold, and if it is granted, looks whether that hold lives.
func (p *party) challenge(first *witnessed) error {
	second, err := p.tryToHold(first.name, core.WithTTL(p.ttl))
	if err == nil {
		first.noteAlive()
		second.noteAlive()
		_ = second.Unlock(bg) // or else its lease runs out
	}
	return err
}

func (w *witnessed) noteAlive() {
	alive := w.alive
	if alive.To = now(); w.Context().Err() == nil {
		w.history.add(alive)
	}
}
