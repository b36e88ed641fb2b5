package batch

import (
	"context"
	"errors"
	"sync/atomic"
	"time"
)

// Class picks an operation's lane, so that one kind of work never queues behind
// another.
type Class uint8

// The classes. A full lane refuses an Acquire, and a Release that nobody waits
// for. The other ops are bounded by the locks already granted.
const (
	Acquire Class = iota
	Release
	Renew
)

// Errors that do not come from Redis or its client.
var (
	ErrBacklog = errors.New("too many calls are waiting for Redis")
	ErrTimeout = errors.New("no answer from Redis in time")
)

// Op is one operation of the script. It is sent again until it is answered or
// its deadline passes, so it must be safe to run twice.
type Op struct {
	Keys     []string
	Args     []string // the operation's name, then its arguments
	Class    Class
	Durable  bool      // a positive reply counts only once the replicas have it
	Stubborn bool      // any refusal is tried again, not only those that pass
	Deadline time.Time // zero for the Batcher's timeout

	// Plain marks an acquire to try first as SET Keys[0] Args[1] NX PX Args[3].
	// If that is refused or unanswered, only the script can tell what to do.
	Plain bool

	// Then receives the reply of an Op that nobody waits for. Late is called
	// when an attempt comes back after it was given up. Neither may block.
	Then func(Reply)
	Late func()

	askAt atomic.Pointer[string] // the Cluster node that is importing its key

	done chan struct{}
	text [12]string // backs Keys and Args

	// The rest is guarded by Batcher.mu.
	awaited  bool
	reply    Reply
	finished bool
	flying   bool
	tries    int
	retryAt  time.Time
	alone    bool // it may be what made a shared script call fail
}

// NewOp returns an Op on copies of keys and args.
func NewOp(class Class, keys []string, args ...string) *Op {
	op := &Op{done: make(chan struct{}, 1)}
	text := append(append(op.text[:0], keys...), args...)
	op.Class, op.Keys, op.Args = class, text[:len(keys)], text[len(keys):]
	return op
}

// Reply is the outcome of an Op.
type Reply struct {
	N    int64
	Text string
	List []string
	Err  error

	IsText bool
	Sent   time.Time // precedes the attempt that was answered
	Doubt  bool      // some attempt may have run without this reply showing it
}

// Do runs op and waits for its reply.
func (b *Batcher) Do(ctx context.Context, op *Op) Reply {
	return b.Wait(ctx, nil, b.Start(op))
}

// Start sends op, for a later Wait.
func (b *Batcher) Start(op *Op) *Op {
	op.awaited = true
	b.Go(op)
	return op
}

// Wait returns op's reply, or gives op up when ctx ends or stop is closed. The
// caller must not touch op afterwards.
func (b *Batcher) Wait(ctx context.Context, stop <-chan struct{}, op *Op) Reply {
	err := context.Canceled
	select {
	case <-op.done:
		return op.reply
	case <-ctx.Done():
		err = ctx.Err()
	case <-stop:
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if !op.finished {
		op.fail(err)
	}
	return op.reply
}

func (op *Op) fail(err error) {
	op.finished = true
	op.reply = Reply{Err: err, Doubt: op.reply.Doubt || op.flying}
}

// deliver hands out the replies of finished ops. Batcher.mu must not be held.
func deliver(ops ...*Op) {
	for _, op := range ops {
		if op.awaited {
			op.done <- struct{}{}
		} else if op.Then != nil {
			op.Then(op.reply)
		}
	}
}
