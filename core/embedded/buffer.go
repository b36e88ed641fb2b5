package embedded

import (
	"bytes"
	"errors"
	"net"
	"sync"
	"time"
)

// bufferedConn is a connection to miniredis that takes replies off the server
// whether or not the client is reading, as a socket's buffer does.
//
// miniredis's own pipe has no buffer. Over it, a client that is still writing a
// pipeline and a server that is writing the first reply wait for each other, and
// a subscriber that does not read stops the whole server.
type bufferedConn struct {
	net.Conn          // the pipe to the server, which the client writes to
	replies  net.Conn // the pipe that the client reads from
}

// bufferReplies wraps a pipe to the server. Its two goroutines, counted in
// running, end when either side closes; replies still unread are then dropped.
func bufferReplies(server net.Conn, running *sync.WaitGroup) net.Conn {
	replies, feed := net.Pipe()
	waiting := &backlog{grown: make(chan struct{}, 1)}
	running.Go(func() {
		defer feed.Close()
		waiting.fill(server)
	})
	running.Go(func() { waiting.drain(feed) })
	return bufferedConn{server, replies}
}

func (c bufferedConn) Read(p []byte) (int, error) { return c.replies.Read(p) }

func (c bufferedConn) SetReadDeadline(t time.Time) error { return c.replies.SetReadDeadline(t) }

func (c bufferedConn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

func (c bufferedConn) Close() error { return errors.Join(c.replies.Close(), c.Conn.Close()) }

// backlog is what the server has sent and the client has yet to read.
type backlog struct {
	grown chan struct{} // has a signal whenever chunks may be non-empty

	mu     sync.Mutex
	chunks net.Buffers
}

// fill reads until the server's pipe closes. It never waits for the client.
func (b *backlog) fill(server net.Conn) {
	defer close(b.grown)
	buf := make([]byte, 4096)
	for {
		n, err := server.Read(buf)
		if err != nil {
			return
		}
		b.mu.Lock()
		b.chunks = append(b.chunks, bytes.Clone(buf[:n]))
		b.mu.Unlock()
		select {
		case b.grown <- struct{}{}:
		default:
		}
	}
}

// drain passes the chunks on as fast as the client reads them.
func (b *backlog) drain(client net.Conn) {
	for range b.grown {
		b.mu.Lock()
		chunks := b.chunks
		b.chunks = nil
		b.mu.Unlock()
		if _, err := chunks.WriteTo(client); err != nil {
			return
		}
	}
}
