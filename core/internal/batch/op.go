package batch

import (
	"errors"
	"fmt"
	"time"
)

// Class picks an Op's lane, so that one kind of work never queues behind another.
type Class uint8

// The classes. A full lane refuses an Acquire, a CleanUp, and a Release that nobody
// waits for. The other Ops are bounded by what Redis has granted or queued.
const (
	Acquire Class = iota
	Release
	Renew
	Record   // a change to a Once record, after its claim
	Withdraw // of what Redis has shown to have. A whole queue can leave at once.
	CleanUp  // of what a call may have done. In an outage there are many, most of them needless.
)

// Errors that do not come from Redis or its client.
var (
	ErrBacklog = errors.New("too many calls are waiting for Redis")
	ErrTimeout = errors.New("no answer from Redis in time")
	ErrDown    = errors.New("not tried, since Redis has answered nothing for a whole timeout")
)

// An Op is one operation of the script. It is sent again until it is answered or
// its deadline passes, so it must be safe to run twice. It comes from NewOp, and
// its maker must not touch it again once it is given to the Batcher.
//
//	      a worker takes it            it is answered, or
//	   ┌──────────────────► flying ─── refused for good ───► done
//	   │                     │  │                             ▲
//	queued ◄─ another lane ──┘  │ no answer, or a refusal     │ from any state: its
//	   ▲      is to have it     ▼ that may pass               │ deadline passes, or
//	   └──── after a pause ── parked                            its caller gives up
type Op struct {
	Keys     []string // the first decides where it is sent
	Args     []string // the operation's name, and then what is sent as a Secret
	Class    Class
	Deadline time.Time // zero for the Batcher's timeout

	// Durable makes a reply above zero count only once the replicas have the write.
	Durable bool

	Stake Stake

	// Stubborn has any refusal tried again until its Deadline, not only those that are
	// known to pass.
	Stubborn bool

	// Persistent has it tried past its Deadline, until [Batcher.StopLingering].
	Persistent bool

	// FailFast gives it up, in place of an attempt, while its node is down.
	FailFast bool

	// ReplySize is the bytes that its reply is known to have, if that is many.
	ReplySize int

	// Shortcut is a plain command on Keys[0], as go-redis takes it, to try once in place
	// of the script. Its OK stands for the reply 1. After anything else the script decides.
	Shortcut []any

	// Begins is set if the Shortcut reads. Then it is a text that begins so which is the reply.
	Begins string

	// Late is called when an attempt that may have run comes back after it was given
	// up on, whether or not another attempt has been answered. It must not block.
	Late func()

	// Then, if set, gets the reply of an Op that nobody waits for. It must not block.
	Then func(Reply)

	text [12]string // backs Keys and Args, which saves allocating them

	// These do not change once it is sent.
	bytes   int // of its arguments and its reply
	awaited bool
	replied chan struct{} // receives once reply is final, if it is awaited

	// The rest is guarded by Batcher.mu.
	state         state
	reply         Reply // the last attempt's; final once the state is done
	tries         int   // how often it was parked
	retryAt       time.Time
	shortcutSpent bool
	alone         bool   // it may be what made a shared call fail, so it has its own from now on
	askAt         string // the Cluster node that is importing its key
}

// NewOp returns an Op on copies of keys and args.
func (b *Batcher) NewOp(class Class, keys, args []string) *Op {
	op, ok := b.spareOps.Get().(*Op)
	if !ok {
		op = &Op{replied: make(chan struct{}, 1)}
	}
	text := append(append(op.text[:0], keys...), args...)
	op.Class, op.Keys, op.Args = class, text[:len(keys)], text[len(keys):]
	return op
}

// recycle keeps an Op that has been delivered for the next NewOp, if nothing else can
// still have it. That is so only if it was answered and never parked. One that was
// given up may still be in a list or in flight, and one that was parked may be with a
// dismissed worker. Either would act on the Op's next life.
func (b *Batcher) recycle(op *Op) {
	if op.reply.Kind != Unanswered && op.tries == 0 {
		*op = Op{replied: op.replied}
		b.spareOps.Put(op)
	}
}

type state uint8

const (
	queued state = iota // in a lane's queue
	flying              // with one worker that has not been dismissed
	parked              // in a lane's parked list
	done                // a list may still have it, and drops it when it next looks
)

// Kind is the type of a reply.
type Kind uint8

// The kinds. The zero Reply is no answer, so nothing succeeds by default.
const (
	Unanswered Kind = iota // Err says why
	Number
	Text
	List
)

// Reply is the outcome of an Op.
type Reply struct {
	Kind   Kind
	Number int64
	Text   string
	List   []string
	Err    error

	Sent  time.Time // precedes the attempt that was answered
	Doubt bool      // some attempt may have run without this reply showing it

	Unfinished bool   // see Config.Unfinished
	Escort     Escort // that let the answer stand, or nil
}

// giveUp ends op without an answer. The error of its last attempt, if any, may say
// why there was none.
func (op *Op) giveUp(cause error) {
	if op.reply.Err != nil {
		cause = fmt.Errorf("%w: %w", cause, op.reply.Err)
	}
	op.reply = Reply{Err: cause, Doubt: op.reply.Doubt || op.state == flying}
	op.state = done
}

// deliver hands out the reply. Whoever made op done calls it, unless that was the
// waiter itself. Batcher.mu must not be held.
func (op *Op) deliver() {
	if op.awaited {
		op.replied <- struct{}{} // there is room: it happens once
	} else if op.Then != nil {
		op.Then(op.reply)
	}
}

func (op *Op) size() int {
	bytes := op.ReplySize
	for _, arg := range op.Args {
		bytes += len(arg)
	}
	return bytes
}
