package simulation

import (
	"context"
	"fmt"
	"maps"
	"net"
	"strings"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// A master is miniredis with what the loss guard needs of a real server: it has ids,
// tells them in INFO, and can go back to a snapshot.
type master struct {
	data *miniredis.Miniredis

	// mu also orders dials before or after close. go-redis dials in the background,
	// and a dial would start a closed miniredis again.
	mu      sync.Mutex
	closed  bool
	process int             // counts the restarts and promotions, and is both ids
	former  int             // the process that this one was a replica of, or 0
	life    context.Context // ends with the process, as its connections do
	kill    context.CancelFunc
}

func newMaster() (*master, error) {
	m := &master{data: miniredis.NewMiniRedis(), process: 1}
	m.life, m.kill = context.WithCancel(context.Background())
	m.data.ClockTTL(true)
	first, err := m.data.Dial() // which starts it without a listener
	if err != nil {
		return nil, err
	}
	m.data.Server().SetPreHook(m.answerInfo)
	return m, first.Close()
}

// dial returns a connection, and a context that ends when its process does.
func (m *master) dial() (net.Conn, context.Context, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil, nil, net.ErrClosed
	}
	conn, err := m.data.Dial()
	return conn, m.life, err
}

func (m *master) close() {
	m.mu.Lock()
	m.closed = true
	m.mu.Unlock()
	m.data.Close()
}

// replace puts another process at the same address.
func (m *master) replace(wasReplica bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
	m.life, m.kill = context.WithCancel(context.Background())
	m.former = 0
	if wasReplica {
		m.former = m.process
	}
	m.process++
}

// answerInfo sees every command, also those of scripts.
func (m *master) answerInfo(peer *server.Peer, verb string, args ...string) (answered bool) {
	if verb != "INFO" || len(args) != 1 {
		return false
	}
	m.mu.Lock()
	process, former := m.process, m.former
	m.mu.Unlock()
	id := func(n int) string { return strings.Repeat(fmt.Sprintf("%04x", n), 10) }
	var lines []string
	switch strings.ToLower(args[0]) {
	case "replication":
		lines = []string{"# Replication", "role:master", "connected_slaves:0", "master_replid:" + id(process), "master_replid2:" + id(former)}
	case "server":
		lines = []string{"# Server", "run_id:" + id(0xa000+process)}
	case "memory":
		lines = []string{"# Memory", "used_memory:1000000", "maxmemory:0", "maxmemory_policy:noeviction"}
	case "stats":
		lines = []string{"# Stats", "evicted_keys:0"}
	default:
		return false
	}
	peer.WriteBulk(strings.Join(lines, "\r\n") + "\r\n")
	return true
}

// A snapshot has every key. redlatch writes only strings and sorted sets.
type snapshot map[string]savedKey

type savedKey struct {
	text    string
	members map[string]float64 // nil for a string
	expires time.Time          // or zero
}

func (m *master) save() (snapshot, error) {
	saved := snapshot{}
	for _, key := range m.data.Keys() {
		var k savedKey
		var err error
		if m.data.Type(key) == "string" {
			k.text, err = m.data.Get(key)
		} else {
			k.members, err = m.data.SortedSet(key)
			k.members = maps.Clone(k.members) // which is miniredis's own
		}
		if err != nil {
			return nil, err
		}
		if left := m.data.TTL(key); left > 0 {
			k.expires = time.Now().Add(left)
		}
		saved[key] = k
	}
	return saved, nil
}

// load replaces all keys with those of a snapshot that have not expired since.
func (m *master) load(saved snapshot) (err error) {
	m.data.FlushAll()
	for key, k := range saved {
		if !k.expires.IsZero() && !k.expires.After(time.Now()) {
			continue
		}
		if k.members == nil {
			err = m.data.Set(key, k.text)
		}
		for member, score := range k.members {
			_, err = m.data.ZAdd(key, score, member)
		}
		if err != nil {
			return err
		}
		if !k.expires.IsZero() {
			m.data.SetTTL(key, time.Until(k.expires))
		}
	}
	return nil
}
