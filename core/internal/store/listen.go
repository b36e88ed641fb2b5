package store

import (
	"context"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// A Listener is told what arrives on a Store's channel.
type Listener struct {
	// Handed says that Redis has handed the lock with this key to token. The message
	// may be of any age.
	Handed func(key, token string)

	// Subscribed says that the subscription has begun, or begun again. Whatever was
	// published before is lost.
	Subscribed func()
}

// Listen keeps the Store's one subscription until stop is closed.
func (s *Store) Listen(stop <-chan struct{}, to Listener) {
	sub := s.subscribe(stop)
	if sub == nil {
		return
	}
	events := sub.ChannelWithSubscriptions()
	for {
		select {
		case <-stop:
			// That ends events. They are read to their end, or go-redis's goroutine
			// could be left waiting to send one.
			stop = nil
			_ = sub.Close()
		case event, open := <-events:
			if !open {
				_ = sub.Close() // in case it was the client that closed
				return
			}
			if message, ok := event.(*redis.Message); ok {
				token, key, _ := strings.Cut(message.Payload, keys.Sep)
				to.Handed(key, token)
			} else {
				to.Subscribed()
			}
		}
	}
}

// subscribe returns nil if stop is closed first. Only the panic of a hook makes it try
// again, ever more rarely, since each can cost a connection. Meanwhile waiters find
// their grants by asking.
func (s *Store) subscribe(stop <-chan struct{}) (sub *redis.PubSub) {
	for pause := s.config.Timeout; ; pause *= 2 {
		if batch.Shield(func() { sub = s.client.Subscribe(context.Background(), s.channel) }) == nil {
			return sub
		}
		select {
		case <-stop:
			return nil
		case <-time.After(pause):
		}
	}
}
