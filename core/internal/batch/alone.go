package batch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// aloneAttempts is as many as go-redis makes by default.
const aloneAttempts = 4

// Retry makes a call that changes nothing, and is no Op, until it succeeds. Like an Op, it
// rides out a refusal that may pass, for as long as ctx's deadline allows. A connection that
// fails gets only a few attempts, since a proxy may refuse by hanging up.
func Retry[T any](ctx context.Context, call func() (T, error)) (T, error) {
	deadline, _ := ctx.Deadline()
	for tries, broken := 0, 0; ; tries++ {
		value, err := call()
		again := false
		if isOneOf(err, passing) {
			// It stops in time for the caller to get Redis's error, and not its own timeout.
			again = tries+1 < aloneAttempts || time.Until(deadline) > 2*pause(tries)
		} else if connectionFailed(err) {
			broken++
			again = broken < aloneAttempts
		}
		if !again {
			return value, err
		}
		select {
		case <-time.After(pause(tries)):
		case <-ctx.Done():
			return value, err
		}
	}
}

// ReadAlone is [SendAlone] for one command, under [Retry].
func ReadAlone(ctx context.Context, client redis.UniversalClient, args ...any) (any, error) {
	values, err := Retry(ctx, func() ([]any, error) { return SendAlone(ctx, client, args) })
	return values[0], err
}

// SendAlone makes one attempt at some commands, on one connection of their own. twemproxy
// refuses some by hanging up, and whatever shared that connection, go-redis would fail or
// send again. It returns a value for each, which a hook can leave nil without an error.
//
// Only a pipeline that go-redis may not retry has a connection to itself on every
// client: an AutoPipeliner puts Process among the application's commands, and at full
// duplex any other pipeline too. Do would wait for the application's pool.
func SendAlone(ctx context.Context, client redis.UniversalClient, commands ...[]any) (values []any, err error) {
	pipe, cmds := client.Pipeline(), make([]command, len(commands))
	for i, args := range commands {
		cmds[i] = command{redis.NewCmd(ctx, args...)}
		_ = pipe.Process(ctx, cmds[i]) // only queues it
	}
	_, tripErr := pipe.Exec(ctx)
	for _, cmd := range cmds {
		values, err = append(values, cmd.Val()), cmp.Or(err, cmd.Err())
	}
	return values, cmp.Or(err, tripErr)
}

// IsOutage reports whether err says that Redis cannot be reached or takes no commands
// for now, and so says nothing of the command that met it.
func IsOutage(err error) bool {
	return neverSent(err) || connectionFailed(err) || isOneOf(err, passing)
}

// connectionFailed is false for a refusal, be it Redis's or a hook's. So it is where there
// was no connection to be had, for which go-redis has tried and waited already.
func connectionFailed(err error) bool {
	return errors.As(err, new(net.Error)) && !neverSent(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
