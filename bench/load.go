package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// load is a bare HTTP client with a connection for each caller, which leaves the processor to the server.
func (rt route) load(s *session, addr string) (step, error) {
	var conns []*bufio.ReadWriter
	for range s.callers {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return nil, err
		}
		s.onClose(func() { _ = conn.Close() })
		if err := conn.SetDeadline(time.Now().Add(longestMeasurement)); err != nil {
			return nil, err
		}
		conns = append(conns, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)))
	}
	key := rt.keys()
	return func(_ context.Context, worker int) error {
		id, conn, head, tail := key(worker), conns[worker], payment, ""
		if rt.body != nil {
			head, tail = rt.body(id)
		}
		_, _ = conn.WriteString(requestHead("/"+id, id, len(head)+len(tail)) + head)
		_, _ = conn.WriteString(tail)
		if err := conn.Flush(); err != nil {
			return err
		}
		return readReceipt(conn.Reader)
	}, nil
}

func readReceipt(conn *bufio.Reader) error {
	if status, err := conn.ReadSlice('\n'); !bytes.HasPrefix(status, []byte("HTTP/1.1 200")) {
		return errors.Join(fmt.Errorf("got %q", status), err)
	}
	if rest, err := conn.ReadSlice('}'); !bytes.HasSuffix(rest, []byte(receipt)) {
		return errors.Join(fmt.Errorf("got %q", rest), err)
	}
	return nil
}
