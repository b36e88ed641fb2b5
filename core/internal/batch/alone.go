package batch

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net"

	"github.com/redis/go-redis/v9"
)

// aloneAttempts is as many as go-redis makes by default.
const aloneAttempts = 4

// ReadAlone sends a command that changes nothing, and that a proxy may refuse by
// hanging up, as twemproxy does. Whatever shared that connection, go-redis would fail
// or send again. A hook can make it return neither a value nor an error.
//
// Only a pipeline that go-redis may not retry has a connection to itself on every
// client: an AutoPipeliner puts Process among the application's commands, and at full
// duplex any other pipeline too. Do would wait for the application's pool.
func ReadAlone(ctx context.Context, client redis.UniversalClient, args ...any) (value any, err error) {
	for range aloneAttempts {
		cmd, pipe := command{redis.NewCmd(ctx, args...)}, client.Pipeline()
		_ = pipe.Process(ctx, cmd) // only queues it
		_, err = pipe.Exec(ctx)
		value, err = cmd.Val(), cmp.Or(cmd.Err(), err)
		if !connectionFailed(err) || ctx.Err() != nil {
			break
		}
	}
	return value, err
}

// connectionFailed is false for a refusal, be it Redis's or a hook's.
func connectionFailed(err error) bool {
	_, ofNetwork := errors.AsType[net.Error](err)
	return ofNetwork || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}
