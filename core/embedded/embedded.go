// Package embedded runs a Redis stand-in inside the process, for a first run and
// for tests. It is miniredis with a running clock, so leases really expire, and
// it runs the same Lua as a real server.
//
// It is not for production: it keeps nothing across a restart, serves one
// process, and slows down with every key it holds.
package embedded

import (
	"crypto/rand"
	"fmt"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// Server is a running stand-in and a client for it.
type Server struct {
	redis  interface{ Close() } // ends the stand-in and its connections
	client *redis.Client
}

// Start starts an empty Server on a free loopback port, behind a random password.
func Start() (*Server, error) {
	server, password := miniredis.NewMiniRedis(), rand.Text()
	server.RequireAuth(password)
	server.ClockTTL(true)
	if err := server.Start(); err != nil {
		return nil, fmt.Errorf("redlatch: start the embedded Redis: %w", err)
	}
	return &Server{server, redis.NewClient(&redis.Options{Addr: server.Addr(), Password: password})}, nil
}

// Client returns the Server's client, the same one each time.
func (s *Server) Client() redis.UniversalClient { return s.client }

// Close stops the Server and closes its client. Lockers on it then report that
// Redis is unavailable. Closing twice does no harm.
func (s *Server) Close() error {
	_ = s.client.Close() // fails only if it is closed already
	s.redis.Close()
	return nil
}
