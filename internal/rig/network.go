package rig

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
)

// A network has listeners that open no socket, since a bubble's clock stands still while a
// goroutine reads from one.
type network struct {
	ports     atomic.Int64
	listeners sync.Map // by address
}

func (n *network) listen() net.Listener {
	l := &listener{addr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(n.ports.Add(1))}, conns: make(chan net.Conn)}
	l.open, l.close = context.WithCancel(bg)
	n.listeners.Store(l.addr.String(), l)
	return l
}

func (n *network) dial(_ context.Context, _, addr string) (net.Conn, error) {
	found, _ := n.listeners.Load(addr)
	l := found.(*listener)
	client, server := net.Pipe()
	select {
	case l.conns <- server:
		return Buffer(client), nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

type listener struct {
	addr  net.Addr
	conns chan net.Conn
	open  context.Context
	close func()
}

func (l *listener) Addr() net.Addr { return l.addr }
func (l *listener) Close() error   { l.close(); return nil }

func (l *listener) Accept() (net.Conn, error) {
	select {
	case conn := <-l.conns:
		return conn, nil
	case <-l.open.Done():
		return nil, net.ErrClosed
	}
}

// Buffer lets a client write to its end of a [net.Pipe] while the server does not read, as a socket does.
func Buffer(pipe net.Conn) net.Conn {
	c := &buffered{Conn: pipe, chunks: make(chan []byte, 256)}
	c.open, c.close = context.WithCancel(bg)
	go func() {
		for {
			select {
			case chunk := <-c.chunks:
				_, _ = pipe.Write(chunk) // the client learns of a close when it reads
			case <-c.open.Done():
				return
			}
		}
	}()
	return c
}

type buffered struct {
	net.Conn
	chunks chan []byte
	open   context.Context
	close  func()
}

func (c *buffered) Write(p []byte) (int, error) {
	select {
	case c.chunks <- bytes.Clone(p):
		return len(p), nil
	case <-c.open.Done():
		return 0, net.ErrClosed
	}
}

func (c *buffered) Close() error {
	c.close()
	return c.Conn.Close()
}
