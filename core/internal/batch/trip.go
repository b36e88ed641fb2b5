package batch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	stake Stake // the highest of its Ops'
	calls []call

	escorts  []Escort
	witness  []*redis.Cmd // their commands
	replicas int
	wait     *redis.Cmd // if replicas is not 0

	err error // of the trip as a whole; a hook may tell nobody else
}

// A call is one command, and the attempts that it carries.
type call struct {
	cmd      command
	attempts []attempt
	escort   Escort
}

// A command is sent once. go-redis's own retries would hide an unanswered attempt.
type command struct{ *redis.Cmd }

func (command) NoRetry() bool { return true }

// roundTrip sends the attempts once. The first so many calls carry the script's source,
// which also has Redis cache it, and the others its digest.
func (b *Batcher) roundTrip(ctx context.Context, to route, attempts []attempt, sources int) {
	t := trip{route: to}
	if err := b.plan(ctx, &t, attempts, sources); err != nil {
		failUnsent(attempts, err)
		return
	}
	if len(t.calls) == 0 {
		return
	}
	b.send(ctx, &t)
	t.interpret(b.config.Replicas)
	for _, e := range t.escorts {
		t.judge(ctx, e)
	}
}

// plan turns attempts into commands.
func (b *Batcher) plan(ctx context.Context, t *trip, attempts []attempt, sources int) error {
	perCall, anyAlone := 1, false
	for i := range attempts {
		t.stake, anyAlone = max(t.stake, attempts[i].op.Stake), anyAlone || attempts[i].alone
	}
	if len(attempts) > 1 && !t.shortcut && !anyAlone && b.config.OneKeyspace() {
		perCall = len(attempts)
	}
	t.calls = make([]call, 0, len(attempts)/perCall)
	for carried := range slices.Chunk(attempts, perCall) {
		escort, err := t.escortFor(ctx, b.config.Guard, carried[0].op.Keys[0])
		if err != nil {
			return err
		}
		t.addCall(ctx, b.commandFor(t, carried, escort, len(t.calls) < sources), carried, escort)
	}
	if t.durable {
		t.replicas = max(t.replicas, b.config.Replicas)
	}
	if t.replicas > 0 {
		t.wait = redis.NewCmd(ctx, "wait", t.replicas, b.replicaWait().Milliseconds())
	}
	return nil
}

// commandFor returns the command that carries some attempts, or nil if they cannot go on this trip.
func (b *Batcher) commandFor(t *trip, carried []attempt, escort Escort, withSource bool) []any {
	preface := ""
	if escort != nil {
		preface = escort.Preface()
	}
	switch {
	case !t.shortcut:
		return b.scriptArgs(carried, preface, withSource)
	case preface == "":
		return carried[0].op.Shortcut
	}
	return nil
}

func (t *trip) addCall(ctx context.Context, args []any, carried []attempt, escort Escort) {
	if args == nil {
		carried[0].verdict = needsScript
		return
	}
	t.calls = append(t.calls, call{command{redis.NewCmd(ctx, args...)}, carried, escort})
}

// ReplicaWait is the limit of a WAIT under a timeout. It stays within the client's own, where that
// can be read. It is never 0, which would be for ever.
func ReplicaWait(client redis.UniversalClient, timeout time.Duration) time.Duration {
	var read time.Duration
	switch client := client.(type) {
	case *redis.Client:
		read = client.Options().ReadTimeout
	case *redis.ClusterClient:
		read = client.Options().ReadTimeout
	}
	if read > 0 {
		timeout = min(timeout, read)
	}
	return max(time.Millisecond, min(timeout/2, maxReplicaWait))
}

func (b *Batcher) replicaWait() time.Duration { return ReplicaWait(b.config.Client, b.config.Timeout) }

func (b *Batcher) scriptArgs(attempts []attempt, preface string, withSource bool) []any {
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
	if preface != "" {
		args = append(args, preface)
	}
	return appendOperations(args, attempts, others)
}

// send makes the round trip.
func (b *Batcher) send(ctx context.Context, t *trip) {
	client := b.config.Client
	// A lone renewal or retry goes as a pipeline too. Pipelines have a pool of their own,
	// so they go on when the application has every other connection. And that is the
	// pool in which a ping has found a live one.
	if len(t.calls) == 1 && t.wait == nil && len(t.witness) == 0 && t.class != Renew && !t.calls[0].attempts[0].retry {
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
	for _, cmd := range t.witness {
		_ = pipe.Process(ctx, command{cmd})
	}
	if t.wait != nil {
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
		case t.shortcut && value != nil && c.attempts[0].op.Begins != "":
			c.attempts[0].answerRead(value)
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
				a.takeBack(shortfall)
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

// answerRead takes the value of a Shortcut that reads, which a replica may have been asked for.
func (a *attempt) answerRead(value any) {
	if text, _ := value.(string); strings.HasPrefix(text, a.op.Begins) {
		a.answer(text)
	} else {
		a.verdict = needsScript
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
