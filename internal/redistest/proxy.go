package redistest

import (
	"bytes"
	"context"
	"net"
	"regexp"
	"sync"
	"sync/atomic"
	"testing"
)

// A Fault is what a Proxy does with a request.
type Fault int

// The faults.
const (
	Pass      Fault = iota
	Reset           // close the connection instead of sending the request on
	DropReply       // send it on, and close the connection when the reply comes
	Swallow         // from now on carry nothing on this connection, and keep it open
	Busy            // answer as a Redis does that is running a long script
)

// A Rule picks the fault for each chunk of bytes that a client sends. It may
// block, to delay the chunk.
type Rule func(request []byte) Fault

// Proxy is a TCP proxy on loopback, or one in memory.
type Proxy struct {
	Addr string // empty in memory

	target  func() (net.Conn, error)
	closed  bool // guarded by mu
	rule    atomic.Pointer[Rule]
	replies atomic.Pointer[func([]byte)]
	running sync.WaitGroup
	mu      sync.Mutex
	conns   map[net.Conn]*atomic.Bool // whether it is swallowing
}

// NewProxy starts a Proxy to target that ends with the test.
func NewProxy(tb testing.TB, target string) *Proxy {
	tb.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		tb.Fatal(err)
	}
	p := NewProxyInMemory(tb, func() (net.Conn, error) { return net.Dial("tcp", target) })
	p.Addr = listener.Addr().String()
	p.running.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.admit(client)
		}
	})
	tb.Cleanup(func() { _ = listener.Close() })
	return p
}

// NewProxyInMemory starts a Proxy that has no port, and is reached by Dial. If target opens no
// socket either, it works in a synctest bubble.
func NewProxyInMemory(tb testing.TB, target func() (net.Conn, error)) *Proxy {
	p := &Proxy{target: target, conns: map[net.Conn]*atomic.Bool{}}
	tb.Cleanup(func() {
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()
		p.ResetAll()
		p.running.Wait()
	})
	return p
}

// Dial connects to the Proxy, whatever the address. It fits go-redis's Dialer.
func (p *Proxy) Dial(ctx context.Context, _, _ string) (net.Conn, error) {
	if p.Addr != "" {
		return new(net.Dialer).DialContext(ctx, "tcp", p.Addr)
	}
	theirs, ours := net.Pipe()
	p.admit(ours)
	return theirs, nil
}

func (p *Proxy) admit(client net.Conn) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		_ = client.Close()
		return
	}
	swallowing := new(atomic.Bool)
	p.conns[client] = swallowing
	p.running.Go(func() { p.serve(client, swallowing) })
}

// Set replaces the rule. With nil everything passes.
func (p *Proxy) Set(rule Rule) { p.rule.Store(&rule) }

// BeforeReply sets a function that sees, and may delay, each chunk that the
// server sends.
func (p *Proxy) BeforeReply(see func([]byte)) { p.replies.Store(&see) }

// Next applies the faults, one each, to the next requests that carry the script
// operation op. The channel is closed when the last has been applied.
func (p *Proxy) Next(op string, faults ...Fault) <-chan struct{} {
	done := make(chan struct{})
	var used atomic.Int64
	p.Set(func(request []byte) Fault {
		if !Carries(request, op) {
			return Pass
		}
		n := int(used.Add(1))
		if n == len(faults) {
			close(done)
		}
		if n > len(faults) {
			return Pass
		}
		return faults[n-1]
	})
	return done
}

// Carries reports whether word is a whole argument in the request. An acquire may travel
// as a plain SET, and the read of a record as a plain GET, so those count too.
func Carries(request []byte, word string) bool {
	return bytes.Contains(request, []byte("\r\n"+word+"\r\n")) ||
		word == "acquire" && Carries(request, "set") || word == "read" && getsRecord.Match(request)
}

var getsRecord = regexp.MustCompile(`\r\nget\r\n.*\r\n.*\x1fr\r\n`)

// Always is the rule that gives every request one fault.
func Always(fault Fault) Rule { return func([]byte) Fault { return fault } }

// ResetAll closes every open connection.
func (p *Proxy) ResetAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		_ = conn.Close()
	}
}

// SwallowAll has every open connection carry nothing from now on, as when a NAT has
// forgotten them. New ones work.
func (p *Proxy) SwallowAll() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, swallowing := range p.conns {
		swallowing.Store(true)
	}
}

func (p *Proxy) serve(client net.Conn, swallowing *atomic.Bool) {
	defer func() {
		_ = client.Close()
		p.mu.Lock()
		defer p.mu.Unlock()
		delete(p.conns, client)
	}()
	server, err := p.target()
	if err != nil {
		return
	}
	defer func() { _ = server.Close() }()

	var dropping atomic.Bool
	p.running.Go(func() {
		defer func() { _ = client.Close() }()
		eachChunk(server, func(reply []byte) bool {
			if see := p.replies.Load(); see != nil && *see != nil {
				(*see)(reply)
			}
			return !dropping.Load() && (swallowing.Load() || write(client, reply))
		})
	})
	eachChunk(client, func(request []byte) bool {
		fault := Pass
		if rule := p.rule.Load(); rule != nil && *rule != nil {
			fault = (*rule)(request)
		}
		switch {
		case fault == Reset:
			return false
		case fault == Swallow || swallowing.Load():
			swallowing.Store(true)
			return true
		case fault == Busy:
			return write(client, []byte("-BUSY Redis is busy running a script.\r\n"))
		case fault == DropReply:
			dropping.Store(true)
		}
		return write(server, request)
	})
}

func eachChunk(conn net.Conn, use func([]byte) bool) {
	buf := make([]byte, 64<<10)
	for {
		n, err := conn.Read(buf)
		if err != nil || !use(buf[:n]) {
			return
		}
	}
}

func write(conn net.Conn, chunk []byte) bool {
	_, err := conn.Write(chunk)
	return err == nil
}
