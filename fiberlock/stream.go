package fiberlock

import (
	"bufio"
	"io"
	"time"

	"github.com/valyala/fasthttp"
)

// maxStall is how long a stream may go unread. fasthttp never closes one after a timeout
// has answered, nor, without a WriteTimeout, while a client has stopped reading.
const maxStall = time.Minute

// A stream is a response's body that tells when it has been sent, or given up.
type stream struct {
	source  io.Reader
	ahead   *bufio.Reader // of source
	left    int           // of its declared length; negative if it has none
	sent    func(goesOn bool)
	stalled *time.Timer
}

// watchStream has the response's stream call sent at its end. fasthttp closes a stream when
// it is given another, so the response is made anew around this one.
func watchStream(response *fasthttp.Response, sent func(goesOn bool)) {
	var header fasthttp.ResponseHeader
	response.Header.CopyTo(&header)
	source := response.BodyStream()
	if limited, ok := source.(*io.LimitedReader); ok && header.ContentLength() < 0 { // as fasthttp would
		header.SetContentLength(int(limited.N))
	}
	s := &stream{source, bufio.NewReaderSize(source, 1), header.ContentLength(), sent, time.AfterFunc(maxStall, func() { sent(false) })}
	watched := io.Reader(s)
	if closer, ok := source.(io.Closer); ok { // fasthttp chooses by what a stream has
		watched = closingStream{s, closer}
	}
	*response = fasthttp.Response{ImmediateHeaderFlush: response.ImmediateHeaderFlush, SkipBody: response.SkipBody}
	response.SetBodyStream(watched, header.ContentLength())
	header.CopyTo(&response.Header)
}

func (s *stream) Read(p []byte) (int, error) {
	s.stalled.Stop() // the time that the handler takes does not count
	n, err := s.ahead.Read(p)
	// With the last declared byte the client has the whole response, so the end must come first.
	if s.left -= n; s.left == 0 && err == nil {
		_, err = s.ahead.Peek(1)
	}
	if err != nil {
		s.end(false)
	} else {
		s.stalled.Reset(maxStall)
	}
	return n, err
}

func (s *stream) end(goesOn bool) {
	s.stalled.Stop()
	s.sent(goesOn)
}

func (s *stream) CloseWithError(cause error) error {
	defer s.end(false)
	if closer, ok := s.source.(fasthttp.ReadCloserWithError); ok {
		return closer.CloseWithError(cause)
	}
	return nil
}

type closingStream struct {
	*stream
	closer io.Closer
}

// Close may come before the end. A stream of unknown length is then taken to have a writer,
// which hears of that only at its next write.
func (s closingStream) Close() error {
	defer s.end(s.left < 0)
	return s.closer.Close()
}
