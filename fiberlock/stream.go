package fiberlock

import (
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
	sent    func()
	stalled *time.Timer
}

// watchStream has the response's stream call sent at its end. fasthttp closes a stream when
// it is given another, so the response is made anew around this one.
func watchStream(response *fasthttp.Response, sent func()) {
	var header fasthttp.ResponseHeader
	response.Header.CopyTo(&header)
	s := &stream{response.BodyStream(), sent, time.AfterFunc(maxStall, sent)}
	watched := io.Reader(s)
	if closer, ok := s.source.(io.Closer); ok { // fasthttp chooses by what a stream has
		watched = closingStream{s, closer}
	}
	*response = fasthttp.Response{ImmediateHeaderFlush: response.ImmediateHeaderFlush, SkipBody: response.SkipBody}
	response.SetBodyStream(watched, header.ContentLength())
	header.CopyTo(&response.Header)
}

func (s *stream) Read(p []byte) (int, error) {
	s.stalled.Stop() // the time that the handler takes does not count
	n, err := s.source.Read(p)
	if err != nil {
		s.end()
	} else {
		s.stalled.Reset(maxStall)
	}
	return n, err
}

func (s *stream) end() {
	s.stalled.Stop()
	s.sent()
}

func (s *stream) CloseWithError(cause error) error {
	defer s.end()
	if closer, ok := s.source.(fasthttp.ReadCloserWithError); ok {
		return closer.CloseWithError(cause)
	}
	return nil
}

type closingStream struct {
	*stream
	closer io.Closer
}

func (s closingStream) Close() error {
	defer s.end()
	return s.closer.Close()
}
