package store

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/guard"
)

var errUnexpected = errors.New("the reply is none that the script gives")

// An Outcome is what Redis did with a command.
type Outcome uint8

// The outcomes. Each command says which it can have, besides Unanswered.
const (
	Unanswered Outcome = iota // Redis failed, refused to run it, or said nothing; see Reply.Err
	Granted                   // the token holds the name
	Refused                   // it does not
	Queued                    // it waits for the name
	Recorded                  // a Once record answers the call, so there is no claim
	Done                      // a release or a store took effect
	Missing                   // there is no Once record, so nothing was done
)

// Reply is the result of a Command.
type Reply struct {
	Outcome Outcome
	Err     error // Invariant: set if and only if the Outcome is Unanswered.

	Ticket  int64  // if Queued: the place in the queue
	Ahead   int    // if an Acquire is Granted: how many of the Approach's further names are too
	Attempt int    // if a claim is Granted: its number
	Fence   int64  // if a fence is Granted
	Tick    *Tick  // if a BeginTick is Granted or Done
	Record  string // if Recorded. That of a Claim may be only its start: see [Store.Fetch].

	// If a Peek is Recorded: whether the key's claim counts as held, and the token that Redis shows for it.
	Claimed  bool
	Claimant string

	AfterUnknown bool // if a claim is Granted: the attempt before may have left its outcome unknown

	recordSize int // if Record is only the start

	// Life is what the record has left, if a Claim, a Peek or a Forget is Recorded, or a Resolve is Done.
	Life time.Duration

	UUID string // if a Forget is Recorded: that of the record's attempt, if it has one

	// Pause is that of a master that would grant an Acquire or a Claim nothing. The token is then
	// Queued if it asked to be. If not, it is Refused where the name is HeldByOther, and otherwise
	// Unanswered with the Pause for its Err.
	Pause       *guard.Pause
	HeldByOther bool
	Free        bool // nobody else holds the name, in any mode

	// For a Claim: when its master may last have lost data, and whether that may still be
	// getting its records back.
	LostAt    time.Time
	Restoring bool

	// Unfinished says that the name's queue is still being served. So a Refused may be
	// for the sake of waiters who turn out to be dead.
	Unfinished bool

	// Sent precedes the copy of the command that was answered, so a lease that it
	// started can be counted from here.
	Sent time.Time

	// Doubt says that some copy may have run without this reply showing it. A release
	// that is Refused with Doubt may have been Done before.
	Doubt bool

	// Crossed is Doubt about an Acquire that began with a plain SET NX, which knows nothing
	// of the queue. Between them, it and the script may both grant the token and queue it.
	Crossed bool
}

// TooWide reports whether an Acquire was not run because its names Ahead live elsewhere after all.
func (r Reply) TooWide() bool { return batch.IsCrossSlot(r.Err) }

// A Command is one operation that is ready to be sent, once. It is tried until Redis
// answers or the Store's timeout passes.
type Command struct {
	store *Store
	op    *batch.Op

	// read gives the Outcome of the script's reply, with its details. It leaves a
	// reply that the operation cannot have Unanswered.
	read func(batch.Reply) Reply

	after func(Reply) // see Finally
	plain bool        // op has a shortcut
}

// Until has the Command tried until deadline, in place of the timeout.
func (c Command) Until(deadline time.Time) Command {
	c.op.Deadline = deadline
	return c
}

// Stubbornly has the Command tried again after any refusal, even one that only a
// person can fix.
func (c Command) Stubbornly() Command {
	c.op.Stubborn = true
	return c
}

// Persistently has the Command tried past its deadline, until the Store is told to
// stop lingering.
func (c Command) Persistently() Command {
	c.op.Persistent = true
	return c
}

// JustInCase marks a clean-up of something that Redis has not been seen to have. It
// then holds up no release and no record, and may be overtaken by them.
func (c Command) JustInCase() Command {
	c.op.Class = batch.CleanUp
	return c
}

// OnLate sets a function that is called when a copy of the Command, which may have
// run, comes back after it was given up on. It must not block.
func (c Command) OnLate(late func()) Command {
	c.op.Late = late
	return c
}

// Finally sets a function that gets the reply if the Command is sent in the background.
// It must not block.
func (c Command) Finally(after func(Reply)) Command {
	c.after = after
	return c
}

// Do sends the Command, and waits for its reply or the end of ctx.
func (c Command) Do(ctx context.Context) Reply { return c.DoUnless(ctx, nil) }

// DoUnless is Do that also gives up when stop is closed.
func (c Command) DoUnless(ctx context.Context, stop <-chan struct{}) Reply {
	c.store.batch.Start(c.op)
	return c.reply(c.store.batch.Wait(ctx, stop, c.op))
}

// DoEach is [Command.Do] for the commands 0 to n-1, which are sent together. It gives
// each reply to use, in that order.
func DoEach(ctx context.Context, n int, command func(i int) Command, use func(i int, reply Reply)) {
	if n == 0 {
		return
	}
	commands, ops := slices.Grow(make([]Command, 0, 1), n), slices.Grow(make([]*batch.Op, 0, 1), n)
	for i := range n {
		commands = append(commands, command(i))
		ops = append(ops, commands[i].op)
	}
	batcher := commands[0].store.batch
	batcher.Start(ops...)
	for i, c := range commands {
		use(i, c.reply(batcher.Wait(ctx, nil, c.op)))
	}
}

// Go sends the Command in the background.
func (c Command) Go() {
	if c.after == nil {
		c.store.batch.Go(c.op)
		return
	}
	c.GoThen(func(Reply) {})
}

// GoThen is Go that gives the reply to then, which must not block. It may be called
// before GoThen returns.
func (c Command) GoThen(then func(Reply)) { GoEach([]Command{c}, then) }

// GoEach is [Command.GoThen] for at least one Command. They are sent together.
func GoEach(commands []Command, then func(Reply)) {
	ops := make([]*batch.Op, len(commands))
	for i, c := range commands {
		ops[i] = c.op
		c.op.Then = func(raw batch.Reply) {
			reply := c.reply(raw)
			if then(reply); c.after != nil {
				c.after(reply)
			}
		}
	}
	commands[0].store.batch.Go(ops...)
}

func (c Command) reply(raw batch.Reply) Reply {
	if raw.Kind == batch.Unanswered {
		return Reply{Err: raw.Err, Doubt: raw.Doubt}
	}
	reply := c.read(raw)
	if reply.Outcome == Unanswered && reply.Err == nil {
		return Reply{Err: errUnexpected, Doubt: true}
	}
	reply.Sent, reply.Doubt, reply.Unfinished = raw.Sent, reply.Doubt || raw.Doubt, raw.Unfinished
	reply.Crossed = raw.Doubt && c.plain
	return reply
}
