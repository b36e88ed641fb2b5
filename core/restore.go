package core

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/core/internal/memory"
	"github.com/redlatch/redlatch/core/internal/store"
)

// Records go back in portions, which hold up no other call and take little of Redis's memory.
const (
	portionRecords = 512
	portionBytes   = 128 << 10
)

// A restore puts back what the Locker remembers of one master, for one of its terms.
type restore struct {
	locker *Locker
	master *guard.Master
	term   string
	left   []string // keys in the memory, the latest first

	written int

	// A forgotten record had come back before its tombstone. It may have kept out a later
	// attempt's, so all Lockers are to put theirs back again.
	again bool
}

// noticeLoss takes a master that has a debt.
func (l *Locker) noticeLoss(m *guard.Master) {
	l.unfinished.restores.Add(1)
	go func() {
		defer l.unfinished.restores.Add(-1)
		l.payDebts(m)
	}()
}

// payDebts goes on until the records are back, however long Redis has no room or does not answer.
func (l *Locker) payDebts(m *guard.Master) {
	var r *restore
	for debt, owes := m.NextDebt(); owes; debt, owes = m.NextDebt() {
		if r == nil || r.term != debt.Term {
			serves := m.Serves()
			l.askLongHolds(serves)
			r = &restore{locker: l, master: m, term: debt.Term}
			r.left = slices.DeleteFunc(append(l.tombstones.Keys(), l.records.Keys()...), func(key string) bool { return !serves(lockKeyOf(key)) })
		}
		r.run()
		if debt.Pause != nil {
			r.report(*debt.Pause)
		}
		r.conclude()
		if l.watch.clientClosed.Load() || len(r.left) > 0 && l.isClosed() {
			return
		}
		select { // a server that evicts has a new term at every look
		case <-time.After(r.lookEvery()):
		case <-l.closed:
		}
	}
}

// conclude tells the master how far the restore has come.
func (r *restore) conclude() {
	if len(r.left) > 0 {
		r.look()
		return
	}
	r.master.Paid(r.term, r.again)
	if r.again {
		r.again = false
		r.look()
	}
}

// Each look keeps claims shut for some time more, and tells how much room there is.
func (r *restore) lookEvery() time.Duration { return r.locker.lossTerms().Beat() / 3 }

func (r *restore) look() { r.locker.watch.note(r.locker.store.Look(r.master).Do(context.Background())) }

// run puts back portions until none is left, or one fails.
func (r *restore) run() {
	for looked := time.Now(); len(r.left) > 0 && r.master.HasRoom(); {
		if failed := r.putBack(r.takePortion()); len(failed) > 0 {
			r.left = append(r.left, failed...)
			return
		}
		if time.Since(looked) > r.lookEvery() {
			r.look()
			looked = time.Now()
		}
	}
}

// takePortion returns the next entries, as they are by now.
func (r *restore) takePortion() (portion []memory.Entry) {
	for bytes := 0; len(r.left) > 0 && len(portion) < portionRecords && bytes < portionBytes; r.left = r.left[1:] {
		if e, found := r.locker.memoryOf(r.left[0]).Get(r.left[0]); found {
			portion, bytes = append(portion, e), bytes+len(e.Key)+len(e.Value)
		}
	}
	return portion
}

func (r *restore) putBack(portion []memory.Entry) (failed []string) {
	command := func(i int) store.Command { return r.locker.putBack(portion[i]) }
	store.DoEach(context.Background(), len(portion), command, func(i int, reply store.Reply) {
		e := portion[i]
		switch {
		case reply.Outcome == store.Unanswered:
			failed = append(failed, e.Key)
		case lockKeyOf(e.Key) != e.Key:
			r.again = r.again || reply.Outcome == store.Done || reply.Doubt
		case reply.Outcome == store.Done:
			r.written++
		}
		if e.AfterPutBack != nil {
			e.AfterPutBack()
		}
	})
	return failed
}

// putBackLate puts back one entry, in the background.
func (l *Locker) putBackLate(key string) {
	if e, found := l.memoryOf(key).Get(key); found {
		l.putBack(e).Until(time.Now().Add(loss.Pause)).GoThen(func(store.Reply) {
			if e.AfterPutBack != nil {
				e.AfterPutBack()
			}
		})
	}
}

func (l *Locker) putBack(e memory.Entry) store.Command {
	lock, uuid, forgotten := strings.Cut(e.Key, "\n")
	name, life := l.store.Keys(lock[len(l.prefix):]), max(time.Millisecond, time.Until(e.Expires)+e.Beyond)
	if forgotten {
		return l.store.ForgetAgain(name, uuid, life)
	}
	command := l.store.PutBack(name, e.Value, life, e.Rerun)
	if e.AfterPutBack != nil {
		return command.OnLate(e.AfterPutBack)
	}
	return command
}

func lockKeyOf(memoryKey string) string {
	lock, _, _ := strings.Cut(memoryKey, "\n")
	return lock
}

// report tells of a pause, and of what has been put back so far.
func (r *restore) report(pause guard.Pause) {
	l := r.locker
	event := Event{Kind: EventPaused, Duration: pause.PauseLeft(), Cause: string(pause.Cause), Restored: r.written}
	if oldest, found := l.records.Oldest(); found {
		event.Reach = time.Since(oldest)
	}
	l.log().Warn("redlatch: grants are paused, since a master "+pause.Reason(), "cause", event.Cause, "left", event.Duration.Round(time.Millisecond),
		"records_put_back", r.written, "records_waiting", len(r.left), "memory_reaches_back", event.Reach.Round(time.Second))
	defer func() {
		if value := recover(); value != nil {
			l.log().Error(observerPanicked, "error", fmt.Errorf("%v", value))
		}
	}()
	l.observe(context.Background(), event)
}
