package embedded

import (
	"context"
	"net"
	"sync"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// poolSize is more connections than a test uses at once; they are made on demand.
// A call that had to wait for one would take a timer from a pool that go-redis
// keeps for the whole process, and a timer that passes from one synctest bubble
// to another is a fatal error.
const poolSize = 1 << 14

// StartInMemory starts an empty Server that opens no socket, so that only its
// own client can reach it.
//
// It works inside a [testing/synctest] bubble, where leases run out in fake
// time. Start, use and close it within one bubble.
func StartInMemory() (*Server, error) {
	memory := &inMemory{redis: miniredis.NewMiniRedis()}
	memory.redis.ClockTTL(true)
	client := redis.NewClient(&redis.Options{
		Addr:     "127.0.0.1:0", // never dialled, but go-redis would look up a host name
		Dialer:   memory.dial,
		PoolSize: poolSize,
	})
	return &Server{memory, client}, nil
}

// inMemory is a miniredis without a listener.
type inMemory struct {
	redis *miniredis.Miniredis

	// mu orders dials before or after Close. go-redis dials in the background, and
	// a dial would start a closed miniredis again.
	mu      sync.Mutex
	stopped bool
	relays  sync.WaitGroup
}

func (m *inMemory) dial(context.Context, string, string) (net.Conn, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return nil, net.ErrClosed
	}
	conn, err := m.redis.Dial()
	if err != nil {
		return nil, err
	}
	return bufferReplies(conn, &m.relays), nil
}

func (m *inMemory) Close() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.stopped = true
	m.redis.Close()
	m.relays.Wait()
}
