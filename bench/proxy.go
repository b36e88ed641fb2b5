package main

import (
	"bytes"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// proxy is the network between clients and the Redis at target.
type proxy struct {
	target string
	delay  time.Duration // added to each round trip
	uplink *link         // if set, it bounds what all connections send to Redis

	mu    sync.Mutex
	wires []*wire
}

// wire is the state of one connection.
type wire struct{ subscribed, silent atomic.Bool }

func serveDelay(listener net.Listener, target string) error {
	return (&proxy{target: target, delay: time.Millisecond}).serve(listener)
}

func serveGigabit(listener net.Listener, target string) error {
	return (&proxy{target: target, uplink: &link{perByte: 8 * time.Nanosecond}}).serve(listener)
}

func (p *proxy) serve(listener net.Listener) error {
	for {
		client, err := listener.Accept()
		if err != nil {
			return err
		}
		w := &wire{}
		p.mu.Lock()
		p.wires = append(p.wires, w)
		p.mu.Unlock()
		go p.relay(client, w)
	}
}

// silence has the chosen connections stay open and carry nothing more. Later ones work.
func (p *proxy) silence(chosen func(subscribed bool) bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, w := range p.wires {
		if chosen(w.subscribed.Load()) {
			w.silent.Store(true)
		}
	}
}

// relay delays each chunk without holding up the next, as a long wire does.
func (p *proxy) relay(client net.Conn, w *wire) {
	defer client.Close()
	server, err := net.Dial("tcp", p.target)
	if err != nil {
		return
	}
	type chunk struct {
		data []byte
		due  time.Time
	}
	underWay := make(chan chunk, 1024)
	defer close(underWay)
	go func() { _, _ = io.Copy(muffled{client, w}, server) }()
	go func() {
		defer server.Close()
		for c := range underWay {
			time.Sleep(time.Until(c.due))
			_, _ = muffled{server, w}.Write(c.data)
		}
	}()
	for buf := make([]byte, 64<<10); ; {
		n, err := client.Read(buf)
		if err != nil {
			return
		}
		if redistest.Carries(buf[:min(n, 32)], "subscribe") {
			w.subscribed.Store(true)
		}
		if p.uplink != nil {
			p.uplink.carry(n)
		}
		underWay <- chunk{bytes.Clone(buf[:n]), time.Now().Add(p.delay)}
	}
}

// muffled drops what is written while its wire is silent.
type muffled struct {
	to   io.Writer
	wire *wire
}

func (m muffled) Write(data []byte) (int, error) {
	if m.wire.silent.Load() {
		return len(data), nil
	}
	return m.to.Write(data)
}

// link is a bandwidth that connections share, a chunk at a time.
type link struct {
	perByte time.Duration

	mu     sync.Mutex
	freeAt time.Time
}

// carry returns when the bytes have crossed.
func (l *link) carry(bytes int) {
	const overslept = 2 * time.Millisecond // is made up for, or coarse timers would narrow the link
	l.mu.Lock()
	if earliest := time.Now().Add(-overslept); l.freeAt.Before(earliest) {
		l.freeAt = earliest
	}
	l.freeAt = l.freeAt.Add(time.Duration(bytes) * l.perByte)
	crossed := l.freeAt
	l.mu.Unlock()
	time.Sleep(time.Until(crossed))
}
