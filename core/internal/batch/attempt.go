package batch

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// An attempt is one try at an Op, and what came of it. It is its worker's own, so
// it needs no mutex. Of the Op it reads only what never changes.
type attempt struct {
	op      *Op
	askAt   string // the Op's when it was taken, and then what Redis said
	alone   bool   // the Op's when it was taken
	retry   bool   // the Op has been parked before
	verdict verdict
	reply   Reply
	node    *redis.Client // for the verdict located

	unconfirmed bool // Redis answered, and that does not count
}

// A verdict is what becomes of an Op after an attempt.
type verdict uint8

const (
	tryAgain    verdict = iota // there was no answer, or a refusal that may pass
	tryAlone                   // a shared call was refused, perhaps for another Op's sake
	refused                    // another attempt would fare no better
	answered                   // the only verdict whose reply has a value
	located                    // nothing was sent: the Op goes on to its node's lane
	needsScript                // its shortcut did nothing
)

func (a *attempt) mayHaveRun() bool { return a.verdict == answered || a.reply.Doubt }

// takeBack has an answer count for nothing. Whatever Redis did stays done.
func (a *attempt) takeBack(why error) {
	a.verdict, a.unconfirmed = tryAgain, true
	a.reply = Reply{Err: why, Doubt: true, Unfinished: a.reply.Unfinished}
}

// try gives each attempt its verdict.
func (b *Batcher) try(ctx context.Context, to route, attempts []attempt) {
	panicked := Shield(func() {
		if b.config.Cluster != nil && to.node == nil {
			b.locate(ctx, to, attempts)
		} else {
			b.run(ctx, to, attempts)
		}
	})
	if panicked != nil {
		failAll(attempts, panicked)
	}
}

// run sends the attempts to Redis, and the script too if Redis lacks it.
//
// The source is hundreds of times the size of a call, and one call that has it loads it
// for all behind it. Where it takes more, as when a proxy takes those to other servers,
// their number doubles with each round trip.
func (b *Batcher) run(ctx context.Context, to route, attempts []attempt) {
	for left, sources := attempts, 0; len(left) > 0; left, sources = lackingScript(left), max(1, 2*sources) {
		b.roundTrip(ctx, to, left, sources)
		if sources >= len(left) {
			break
		}
	}
	b.learn(attempts)
}

// lackingScript returns the attempts that got NOSCRIPT, and so ran nothing. It moves
// them to the front, in order.
func lackingScript(attempts []attempt) []attempt {
	n := 0
	for i := range attempts {
		if lacksScript(attempts[i].reply.Err) {
			attempts[n], attempts[i] = attempts[i], attempts[n]
			n++
		}
	}
	return attempts[:n]
}

// learn passes on what the attempts show beyond their own Ops.
func (b *Batcher) learn(attempts []attempt) {
	failed := false
	for i := range attempts {
		switch a := &attempts[i]; {
		case a.reply.Unfinished:
			b.config.Unfinished(a.op.Keys)
		case IsCrossSlot(a.reply.Err):
			b.config.CrossSlot()
		case a.verdict == tryAgain:
			failed = true
		}
	}
	if failed {
		b.config.Reload()
	}
}

func lacksScript(err error) bool { return err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") }

// IsCrossSlot reports whether a call was refused for having the keys of several slots.
func IsCrossSlot(err error) bool { return err != nil && redis.HasErrorPrefix(err, "CROSSSLOT") }

// Shield makes a call into the Redis client on a goroutine of ours, where the panic
// of one of the user's hooks would end the process. It returns that as an error.
func Shield(call func()) (panicked error) {
	defer func() {
		if value := recover(); value != nil {
			panicked = fmt.Errorf("the Redis client, or a hook on it, panicked: %v", value)
		}
	}()
	call()
	return nil
}

// The error replies by which Redis says that it has not run a command. No other shows
// that: when its server falls silent, twemproxy answers "ERR Connection timed out".
// So any other counts as no answer.
var (
	// A later attempt may not meet these.
	passing = []string{
		"ASK ", "BUSY ", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED ", "NOREPLICAS", "READONLY", "TRYAGAIN",
		"max number of clients",
	}

	// It would meet these. After the first line come the mistakes of a set-up that have no code.
	lasting = []string{
		"CROSSSLOT", "DENIED", "MISCONF", "NOAUTH", "NOPERM", "NOSCRIPT", "OOM ", "WRONGPASS",
		"AUTH ", "Client names", "Client sent AUTH", "DB index", "SELECT ", "invalid password", "unknown command",
		"Protocol error", // for a long command without a password
		"This instance has cluster support disabled",
	}
)

// IsLasting reports whether err is a refusal that will not pass by itself.
func IsLasting(err error) bool { return isReply(err) && !isOneOf(err, passing) }

func isOneOf(err error, codes []string) bool {
	return slices.ContainsFunc(codes, func(code string) bool { return redis.HasErrorPrefix(err, code) })
}

func failAll(attempts []attempt, err error) {
	for i := range attempts {
		attempts[i].fail(err)
	}
}

// failUnsent is failAll for attempts of which nothing was sent.
func failUnsent(attempts []attempt, err error) {
	for i := range attempts {
		attempts[i].fail(err)
		attempts[i].reply.Doubt = false
	}
}

// fail says of an error whether the attempt may have run, and whether another is
// worth making.
func (a *attempt) fail(err error) {
	a.verdict, a.reply = tryAgain, Reply{Err: err}
	if !lacksScript(err) { // which is put right at once, on the same node
		a.askAt = ""
	}
	var refusal redis.Error
	if !errors.As(err, &refusal) || errors.Is(err, redis.Nil) { // no script of ours returns nil, so a hook did
		a.reply.Doubt = !neverSent(err)
		if errors.Is(err, redis.ErrClosed) {
			a.verdict = refused
		}
		return
	}
	if isOneOf(err, lasting) {
		a.verdict = refused
	} else if !isOneOf(err, passing) {
		a.reply.Doubt = true
	}
	if words := strings.Fields(refusal.Error()); len(words) == 3 && words[0] == "ASK" {
		a.askAt = words[2]
	}
}

func neverSent(err error) bool {
	var netErr *net.OpError
	return errors.As(err, &netErr) && netErr.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout)
}
