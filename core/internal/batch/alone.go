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

// ReadAlone sends a command that changes nothing, and that a proxy may refuse by
// hanging up, as twemproxy does. Whatever shared that connection, go-redis would fail
// or send again. A hook can make it return neither a value nor an error.
//
// Like an Op, it rides out a refusal that may pass, for as long as ctx's deadline allows.
// A connection that fails gets only a few attempts, since that may be the proxy's answer.
func ReadAlone(ctx context.Context, client redis.UniversalClient, args ...any) (any, error) {
	deadline, _ := ctx.Deadline()
	for tries := 0; ; tries++ {
		value, err := sendAlone(ctx, client, args...)
		mayPass, few := isOneOf(err, passing), tries+1 < aloneAttempts
		inTime := time.Until(deadline) > 2*pause(tries) // so the caller gets Redis's error, and not its own timeout
		if again := mayPass && (few || inTime) || few && connectionFailed(err); !again {
			return value, err
		}
		select {
		case <-time.After(pause(tries)):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// sendAlone makes one attempt at a command, on a connection of its own.
//
// Only a pipeline that go-redis may not retry has that on every client: an AutoPipeliner
// puts Process among the application's commands, and at full duplex any other pipeline
// too. Do would wait for the application's pool.
func sendAlone(ctx context.Context, client redis.UniversalClient, args ...any) (any, error) {
	cmd, pipe := command{redis.NewCmd(ctx, args...)}, client.Pipeline()
	_ = pipe.Process(ctx, cmd) // only queues it
	_, err := pipe.Exec(ctx)
	return cmd.Val(), cmp.Or(cmd.Err(), err)
}

// connectionFailed is false for a refusal, be it Redis's or a hook's.
func connectionFailed(err error) bool {
	_, ofNetwork := errors.AsType[net.Error](err)
	return ofNetwork || neverSent(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
