package store

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// publishScript returns the number of subscribers, or the text of a refusal.
const publishScript = "local n = redis.pcall('PUBLISH', ARGV[1], '') return type(n) == 'table' and n.err or n"

// PubSubFault sends itself a message as a hand-off is sent, from a script on m. It
// returns what kept that from arriving within patience. It returns "" if it
// arrived, and also if there is no telling.
func (s *Store) PubSubFault(ctx context.Context, m Master, patience time.Duration) string {
	fault, _ := bounded(ctx, s, func(ctx context.Context) (string, error) {
		// The end of ctx breaks the subscription too, which is no fault of Redis's.
		if err := s.echo(ctx, m, patience); err != nil && ctx.Err() == nil {
			return err.Error(), nil
		}
		return "", nil
	})
	return fault
}

// echo has a connection of its own, which a proxy may hang up on, and a channel of
// its own, so that it meets no waiter and no other check.
func (s *Store) echo(ctx context.Context, m Master, patience time.Duration) error {
	channel := keys.Channel(s.config.Prefix, uuid.NewString())
	sub := s.client.Subscribe(ctx, channel)
	// Only closing it interrupts a read. The reads do not get ctx's deadline, or they
	// could fail by it a moment before ctx says that it has ended.
	hangUp := func() { _ = batch.Shield(func() { _ = sub.Close() }) }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	reading := context.WithoutCancel(ctx)

	if _, err := sub.Receive(reading); err != nil {
		return fmt.Errorf("SUBSCRIBE failed: %w", err)
	}
	pipe := s.client.Pipeline()
	published := pipe.Eval(ctx, publishScript, s.route(m), channel)
	_, _ = pipe.Exec(ctx) // any failure shows in the answer
	switch answer := published.Val().(type) {
	case string:
		return fmt.Errorf("PUBLISH failed: %s", answer)
	case int64: // even 0, since on Cluster it counts one node's subscribers
		return awaitMessage(reading, sub, patience)
	}
	return nil
}

func awaitMessage(ctx context.Context, sub *redis.PubSub, patience time.Duration) error {
	_, err := sub.ReceiveTimeout(ctx, patience)
	if errors.Is(err, os.ErrDeadlineExceeded) {
		return fmt.Errorf("a message did not arrive within %v", patience)
	}
	return err
}
