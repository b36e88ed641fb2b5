package simulation

import (
	"bufio"
	"context"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/alicebob/miniredis/v2/proto"
)

// A link is one connection from a node to Redis. Like TCP it keeps the order in
// each direction, and what was sent goes on its way after the sender has closed.
//
//	client ──► accept ──► requests ──► deliver ──► Redis
//	       ◄── answer ◄── replies ◄─── deliver, or relay once subscribed
type link struct {
	*world
	node      int
	client    net.Conn
	server    net.Conn
	life      context.Context // of the server's process
	received  *bufio.Reader   // from the server
	requests  chan packet
	replies   chan packet
	abandoned atomic.Bool // the client will read no more
}

// A packet is a command, a reply or a message on its way.
type packet struct {
	frame string
	cmd   command
	fate  fate
	due   instant
	reset bool // the connection breaks in its place
}

func (p packet) hit(kinds ...faultKind) bool {
	return slices.ContainsFunc(kinds, func(kind faultKind) bool { return slices.Contains(p.fate.hits, kind) })
}

// inFlight is more packets than a link ever carries at once, so that a write
// never blocks.
const inFlight = 256

func (w *world) dial(node int) (net.Conn, error) {
	if w.plan.refuses(node, w.now()) {
		w.note(hit{node: node, kinds: []faultKind{refuse}, at: w.now(), over: w.now()})
		return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
	}
	server, life, err := w.redis.master.dial()
	if err != nil {
		return nil, err
	}
	theirs, ours := net.Pipe()
	l := &link{
		world: w, node: node, client: ours, server: server, life: life, received: bufio.NewReader(server),
		requests: make(chan packet, inFlight), replies: make(chan packet, inFlight),
	}
	go l.accept()
	go l.deliver()
	go l.answer()
	return theirs, nil
}

// accept gives each command its fate as it is sent.
func (l *link) accept() {
	defer close(l.requests)
	defer l.abandoned.Store(true)
	sent, silent := bufio.NewReader(l.client), false
	var landed, answered instant // of the last command, which no later one overtakes
	for {
		frame, err := proto.Read(sent)
		if err != nil {
			return
		}
		p := packet{frame: frame, cmd: parseCommand(frame, l.now())}
		// The handshake, SUBSCRIBE and PING take no time and meet no fault. go-redis
		// holds a mutex across them, and waiting for a mutex stops the fake clock.
		if p.cmd.purpose != "" {
			p.fate = l.plan.fateOf(l.node, p.cmd)
			landed = max(landed, p.cmd.sent+p.fate.there)
			answered = max(answered, landed+p.fate.back)
			p.due = landed
			l.noteHit(p, answered)
		}
		silent = silent || p.hit(dropRequest)
		if !silent {
			l.requests <- p
		}
	}
}

// noteHit records for how long the faults that hit a command keep its sender in
// doubt. A flushed script leaves none.
func (l *link) noteHit(p packet, answered instant) {
	if len(p.fate.hits) == 0 {
		return
	}
	h := hit{node: l.node, kinds: p.fate.hits, cmd: p.cmd, at: p.cmd.sent, over: p.cmd.sent + readTimeout}
	if !p.hit(dropRequest, dropReply) {
		h.over = min(h.over, answered)
	}
	h.harmless = !slices.ContainsFunc(h.kinds, func(kind faultKind) bool { return kind != flushScripts })
	l.note(h)
}

// deliver runs each command when it is due.
func (l *link) deliver() {
	var relayed chan struct{} // non-nil once subscribed
	broken, silent := false, false
	for p := range l.requests {
		l.sleepUntil(p.due)
		switch {
		case broken:
		case p.hit(resetRequest, refuse):
			broken = true
			l.replies <- packet{reset: true}
		case p.cmd.verb == "subscribe" && l.plan.nodes[l.node].deaf:
			l.replies <- packet{frame: "-NOPERM no permissions to access a channel\r\n"}
		case l.plan.nodes[l.node].sharded && strings.HasSuffix(p.frame, "\r\nreturn 1\r\n$1\r\n0\r\n"):
			l.replies <- packet{frame: "-ERR a script needs a key\r\n"}
		case p.cmd.verb == "subscribe" || relayed != nil:
			if relayed == nil {
				relayed = make(chan struct{})
				go l.relay(relayed)
			}
			l.write(p.frame)
		default:
			reply, ran := l.run(p)
			if !ran {
				broken = true
				l.note(hit{node: l.node, kinds: []faultKind{staleConnection}, cmd: p.cmd, at: p.cmd.sent, over: l.now(), stale: true})
				l.replies <- packet{reset: true}
				continue
			}
			silent = silent || p.hit(dropReply)
			if !silent {
				l.replies <- packet{frame: reply, due: l.now() + p.fate.back, reset: p.hit(resetReply)}
			}
		}
	}
	l.server.Close()
	if relayed != nil {
		<-relayed
	}
	close(l.replies)
}

// run does not run a command whose connection was to an earlier process. Its sender
// learns of that only now, as when a machine has gone without closing its sockets.
func (l *link) run(p packet) (reply string, ran bool) {
	l.redis.observe(l.node, p.cmd, l.abandoned.Load(), func() bool {
		if ran = l.life.Err() == nil; !ran {
			return false
		}
		if p.hit(flushScripts) {
			l.redis.flushScripts()
		}
		l.write(p.frame)
		var err error
		reply, err = proto.Read(l.received)
		l.must(err)
		return true
	})
	return reply, ran
}

func (l *link) write(frame string) {
	_, err := io.WriteString(l.server, frame)
	l.must(err)
}

// relay passes on all that Redis sends to a subscriber.
func (l *link) relay(done chan<- struct{}) {
	defer close(done)
	defer context.AfterFunc(l.life, func() { l.client.Close() })()
	for {
		frame, err := proto.Read(l.received)
		if err != nil {
			return
		}
		p := packet{frame: frame, due: l.now()}
		if strings.Contains(frame, "\r\nmessage\r\n") {
			p.fate = l.plan.fateOfMessage(l.node, p.due)
		}
		if len(p.fate.hits) > 0 {
			// The re-check stands in for messages, so their faults excuse nothing.
			l.note(hit{node: l.node, kinds: p.fate.hits, at: p.due, over: p.due + p.fate.back, harmless: true})
		}
		p.due, p.reset = p.due+p.fate.back, p.hit(resetMessage)
		if !p.hit(dropMessage) {
			l.replies <- p
		}
	}
}

// answer gives the client each reply when it is due.
func (l *link) answer() {
	defer l.client.Close()
	for p := range l.replies {
		l.sleepUntil(p.due)
		if p.reset {
			l.client.Close()
		}
		_, _ = io.WriteString(l.client, p.frame) // fails once either side has closed
	}
}

func (w *world) sleepUntil(due instant) { time.Sleep(due - w.now()) }
