package core

import (
	"context"
	"sync"
	"time"

	"github.com/redlatch/redlatch/core/internal/memory"
	"github.com/redlatch/redlatch/core/internal/store"
)

// A mark is this process's side of the record that says that an attempt's work may have
// begun. An attempt that only waits takes it back, so that a crash leaves no doubt.
//
//	         Suspend                Resume
//	marked ───────────► suspended ─────────► resuming
//	  ▲                     ▲                  │   │
//	  │                     └──── Suspend ─────┘   │
//	  └───────────── Redis has granted it ─────────┘
//
// Nobody waits for a suspend, so one may land after the work has begun. It then does
// nothing: it carries the count of resumes before it, and a resume leaves a higher count
// in the record.
type mark struct {
	mu sync.Mutex
	// These are set before the work is given the mark.
	attempt      int
	afterUnknown bool          // the attempt before may have left its outcome unknown
	granted      time.Time     // precedes the grant
	before       *memory.Entry // what the Locker remembered of the attempt before, if anything

	state   markState
	resumed int  // how often the state has become resuming
	frozen  bool // the attempt is ending, and is suspended no more
}

type markState uint8

const (
	marked markState = iota
	suspended
	resuming
)

var errNotResumed = because(ErrLost, "the key's claim is gone, or an earlier attempt's result has arrived")

// begin takes the grant that has marked an attempt.
func (c *claim) begin(grant store.Reply) {
	m := &c.mark
	m.mu.Lock()
	defer m.mu.Unlock()
	m.attempt, m.afterUnknown, m.granted = grant.Attempt, grant.AfterUnknown, grant.Sent
	if m.attempt > 1 {
		if before, found := c.hold.locker.records.Get(c.hold.names[0].Lock); found {
			m.before = &before
		}
	}
	c.rememberMark()
}

// Suspend and Resume make a claim a bridge.Mark.
func (c *claim) Suspend() {
	m := &c.mark
	m.mu.Lock()
	suspend := !m.frozen
	if suspend {
		m.state = suspended
	}
	m.mu.Unlock()
	if suspend {
		c.keepRecord()
	}
}

func (c *claim) Resume(ctx context.Context) error {
	m := &c.mark
	m.mu.Lock()
	if m.state == suspended {
		m.state = resuming
		m.resumed++
		c.rememberMark()
	}
	state, resumed := m.state, m.resumed
	m.mu.Unlock()
	if state == marked {
		return nil
	}

	switch reply := c.store.Resume(c.hold.names[0], c.terms, m.attempt, resumed).Do(ctx); reply.Outcome {
	case store.Unanswered:
		return unavailable(ctx, reply.Err)
	case store.Refused:
		return errNotResumed
	}
	// A late copy of the claim can have won back in Redis what was lost in between.
	if err := c.hold.endIfOverdue(); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.state == suspended || m.resumed != resumed {
		return because(ErrHeld, "the attempt waits for another lock")
	}
	m.state = marked
	return nil
}

// keepRecord goes with each renewal of the claim. Work can outlast the retention, and
// its record must outlast the work. It also repeats a suspend that Redis may have missed.
func (c *claim) keepRecord() {
	m := &c.mark
	m.mu.Lock()
	state, resumed := m.state, m.resumed
	if !m.frozen {
		c.rememberMark()
	}
	m.mu.Unlock()
	if state == suspended {
		c.store.Suspend(c.hold.names[0], c.terms, resumed).Go()
	} else {
		c.store.KeepMark(c.hold.names[0], c.terms).Go()
	}
}

// markForGood is for an attempt that ends as one that counts. If it is still suspended,
// code that had no need to resume it has answered or panicked. Should that go unrecorded,
// the key runs again, which such code has to bear in any case.
func (c *claim) markForGood(ctx context.Context) {
	if c.mark.freeze() != marked {
		_ = c.Resume(context.WithoutCancel(ctx))
	}
}

func (m *mark) freeze() markState {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.frozen = true
	return m.state
}
