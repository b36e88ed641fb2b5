package store

import (
	"context"
	"errors"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

const (
	// A quiet subscription is pinged after a quarter of the timeout, within these bounds.
	// The longer one holds while nobody waits.
	minQuiet = 50 * time.Millisecond
	maxQuiet = 3 * time.Second

	// The pause between two subscriptions that fail doubles from the first of these.
	// It goes further after a hook's panic, or a refusal that will not pass by itself.
	firstPause      = 10 * time.Millisecond
	maxPause        = time.Second
	maxRefusedPause = time.Minute
)

// A Listener is told what arrives on a Store's channel.
type Listener struct {
	// Handed says that Redis has handed the lock with this key to token. The message
	// may be of any age.
	Handed func(key, token string)

	// Subscribed says that the subscription has begun, or begun again. Whatever was
	// published before is lost.
	Subscribed func()

	// Waiting reports whether anyone waits for a message.
	Waiting func() bool
}

// Listen keeps the Store's one subscription until stop or the client is closed. While
// there is none, waiters find their grants by asking.
//
// go-redis would reconnect by itself, but its health check never waits for the reply
// to its PING, so it stays on a connection that has gone silent.
func (s *Store) Listen(stop <-chan struct{}, to Listener) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() {
		select {
		case <-stop:
			cancel()
		case <-ctx.Done():
		}
	}()
	for pause := firstPause; ; pause *= 2 {
		sub := subscription{store: s, to: to}
		var err error
		panicked := batch.Shield(func() { err = sub.run(ctx) })
		switch {
		case errors.Is(err, redis.ErrClosed):
			return
		case sub.worked:
			pause = firstPause
		case batch.IsLasting(err) || panicked != nil:
			pause = min(max(pause, s.config.Timeout), maxRefusedPause)
		default:
			pause = min(pause, maxPause)
		}
		select {
		case <-stop:
			return
		case <-time.After(pause):
		}
	}
}

// A subscription is the life of one connection.
type subscription struct {
	store  *Store
	to     Listener
	pubsub *redis.PubSub
	worked bool // Redis has answered beyond the SUBSCRIBE

	patience time.Duration // for the reply to a PING
}

// run returns the error that ends the connection.
func (sub *subscription) run(ctx context.Context) error {
	began, timeout := time.Now(), sub.store.config.Timeout
	sub.pubsub = sub.store.client.Subscribe(ctx, sub.store.channel)
	defer sub.pubsub.Close()
	defer context.AfterFunc(ctx, func() { _ = sub.pubsub.Close() })() // which ends a read

	err := sub.receive(ctx, max(timeout, minQuiet))
	sub.patience = max(timeout/8, 2*time.Since(began), minQuiet)
	for err == nil {
		err = sub.receiveOrPing(ctx)
		sub.worked = sub.worked || err == nil
	}
	if ctx.Err() == nil {
		sub.store.reload() // its node may have been replaced
	}
	return err
}

// receiveOrPing returns nil once the connection has shown that it is alive.
func (sub *subscription) receiveOrPing(ctx context.Context) error {
	step := min(max(sub.store.config.Timeout/4, minQuiet), maxQuiet)
	for quiet := step; ; quiet += step {
		if err := sub.receive(ctx, step); !errors.Is(err, os.ErrDeadlineExceeded) {
			return err
		}
		if quiet >= maxQuiet || sub.to.Waiting() {
			break
		}
	}
	if err := sub.pubsub.Ping(ctx); err != nil {
		return err
	}
	err := sub.receive(ctx, sub.patience)
	if errors.As(err, new(redis.Error)) { // an ACL may forbid PING
		return nil
	}
	return err
}

// receive passes on the next thing that Redis sends.
func (sub *subscription) receive(ctx context.Context, limit time.Duration) error {
	event, err := sub.pubsub.ReceiveTimeout(ctx, limit)
	switch event := event.(type) {
	case *redis.Message:
		token, key, _ := strings.Cut(event.Payload, keys.Sep)
		sub.to.Handed(key, token)
	case *redis.Subscription:
		sub.to.Subscribed()
	}
	return err
}
