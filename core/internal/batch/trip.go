package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"
)

// ErrNoReply is the error of a command that came back with neither a reply nor an
// error, as it does when a hook ends it without running it.
var ErrNoReply = errors.New("the Redis client, or a hook on it, returned no reply")

// maxReplicaWait bounds one WAIT. The Op is tried again after it.
const maxReplicaWait = 500 * time.Millisecond

// A trip is the commands of one round trip.
type trip struct {
	route
	calls []call
	wait  *redis.Cmd // on a durable route
	err   error      // of the trip as a whole; a hook may tell nobody else
}

// A call is one command, and the attempts that it carries.
type call struct {
	cmd      command
	attempts []attempt
}

// A command is sent once. go-redis's own retries would hide an unanswered attempt.
type command struct{ *redis.Cmd }

func (command) NoRetry() bool { return true }

// roundTrip sends the attempts once. The first so many calls carry the script's source,
// which also has Redis cache it, and the others its digest.
func (b *Batcher) roundTrip(ctx context.Context, to route, attempts []attempt, sources int) {
	t := b.plan(ctx, to, attempts, sources)
	b.send(ctx, &t)
	t.interpret(b.config.Replicas)
}

// plan turns attempts into commands.
func (b *Batcher) plan(ctx context.Context, to route, attempts []attempt, sources int) trip {
	perCall := 1
	anyAlone := slices.ContainsFunc(attempts, func(a attempt) bool { return a.alone })
	if len(attempts) > 1 && !to.shortcut && !anyAlone && b.config.OneKeyspace() {
		perCall = len(attempts)
	}
	t := trip{route: to, calls: make([]call, len(attempts)/perCall)}
	for i := range t.calls {
		carried := attempts[i*perCall:][:perCall]
		args := carried[0].op.Shortcut
		if !to.shortcut {
			args = b.scriptArgs(carried, i < sources)
		}
		t.calls[i] = call{command{redis.NewCmd(ctx, args...)}, carried}
	}
	if to.durable {
		t.wait = redis.NewCmd(ctx, "wait", b.config.Replicas, b.replicaWait().Milliseconds())
	}
	return t
}

// replicaWait is the limit of a WAIT. It is never 0, which would be for ever.
func (b *Batcher) replicaWait() time.Duration {
	return max(time.Millisecond, min(b.config.Timeout/2, maxReplicaWait))
}

func (b *Batcher) scriptArgs(attempts []attempt, withSource bool) []any {
	keys, others := 0, 0
	for i := range attempts {
		keys, others = keys+len(attempts[i].op.Keys), others+len(attempts[i].op.Args)
	}
	args := append(make([]any, 0, 4+keys+others), "evalsha", b.digest, keys)
	if withSource {
		args[0], args[1] = "eval", b.config.Script
	}
	for i := range attempts {
		for _, key := range attempts[i].op.Keys {
			args = append(args, key)
		}
	}
	args = appendOperations(args, attempts, others)
	if b.config.LastArg != nil {
		args = append(args, b.config.LastArg())
	}
	return args
}

// send makes the round trip.
func (b *Batcher) send(ctx context.Context, t *trip) {
	client := b.config.Client
	// A lone renewal or retry goes as a pipeline too. Pipelines have a pool of their own,
	// so they go on when the application has every other connection. And that is the
	// pool in which a ping has found a live one.
	if len(t.calls) == 1 && !t.durable && t.class != Renew && !t.calls[0].attempts[0].retry {
		t.err = client.Process(ctx, t.calls[0].cmd)
		return
	}
	// WAIT covers the writes of its own connection, and a Cluster pipeline would send
	// it to any node. A node's own client follows no redirection, so ASKING is ours.
	direct := t.durable && t.node != nil
	if direct {
		client = t.node
	}
	pipe := client.Pipeline()
	for _, c := range t.calls {
		if direct && c.attempts[0].askAt != "" {
			pipe.Do(ctx, "asking")
		}
		_ = pipe.Process(ctx, c.cmd) // only queues it
	}
	if t.durable {
		_ = pipe.Process(ctx, t.wait)
	}
	_, t.err = pipe.Exec(ctx)
}

// interpret gives each attempt its verdict.
//
// An attempt is answered only by a value that Redis sent. The absence of an error
// proves nothing: a hook can end a command, or a whole pipeline, without running
// it, and can take an error away.
func (t *trip) interpret(replicas int) {
	for _, c := range t.calls {
		value, err := c.cmd.Result()
		switch {
		case t.shortcut && errors.Is(err, redis.Nil):
			c.attempts[0].verdict = needsScript
		case err != nil:
			c.fail(err)
		case value == nil:
			failAll(c.attempts, t.noReply())
		case t.shortcut && value == "OK", !t.shortcut && value == int64(1):
			c.answerAll(1)
		default:
			c.answerEach(value)
		}
	}
	if t.durable {
		t.requireReplicas(replicas)
	}
}

// noReply explains a command without a value or an error. The trip's error does,
// unless it is a refusal: that is another command's, and says nothing of this one.
func (t *trip) noReply() error {
	if t.err == nil || isReply(t.err) {
		return ErrNoReply
	}
	return t.err
}

// requireReplicas takes back the answers that WAIT has not covered.
func (t *trip) requireReplicas(replicas int) {
	value, err := t.wait.Result()
	confirmed, _ := value.(int64)
	if confirmed >= int64(replicas) {
		return
	}
	shortfall := errors.Join(fmt.Errorf("%d of %d replicas confirmed the write", confirmed, replicas), cmp.Or(err, t.err))
	for _, c := range t.calls {
		for i := range c.attempts {
			if a := &c.attempts[i]; a.reply.Number > 0 {
				a.verdict, a.unconfirmed = tryAgain, true
				a.reply = Reply{Err: shortfall, Doubt: true, Unfinished: a.reply.Unfinished}
			}
		}
	}
}

// fail passes the call's error to each attempt in it.
func (c call) fail(err error) {
	failAll(c.attempts, err)
	// One Op's keys can get a whole call refused, by an ACL for one.
	if len(c.attempts) > 1 && IsLasting(err) {
		for i := range c.attempts {
			c.attempts[i].verdict = tryAlone
		}
	}
}

func (c call) answerAll(n int64) {
	for i := range c.attempts {
		c.attempts[i].verdict, c.attempts[i].reply = answered, Reply{Kind: Number, Number: n}
	}
}

func (c call) answerEach(value any) {
	values, _ := value.([]any)
	if len(values) != len(c.attempts) {
		failAll(c.attempts, fmt.Errorf("%w, but a %T with %d items for %d operations", ErrNoReply, value, len(values), len(c.attempts)))
		return
	}
	for i, value := range values {
		c.attempts[i].answer(value)
	}
}

func (a *attempt) answer(value any) {
	a.verdict = answered
	switch value := value.(type) {
	case int64:
		a.reply = Reply{Kind: Number, Number: value}
	case string:
		a.reply = Reply{Kind: Text, Text: value}
	case []any:
		if len(value) == 2 && value[0] == int64(1) {
			a.answer(value[1])
			a.reply.Unfinished = true
			return
		}
		a.reply = Reply{Kind: List, List: make([]string, len(value))}
		for i, item := range value {
			a.reply.List[i], _ = item.(string)
		}
	case error:
		a.fail(value)
		a.reply.Doubt = true // it failed inside the script, and Redis rolls nothing back
		if !isOneOf(value, passing) {
			a.verdict = refused // the script wrote this error, so no proxy did
		}
	default:
		a.fail(ErrNoReply)
	}
}
