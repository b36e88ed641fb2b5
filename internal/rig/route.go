package rig

import (
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// Patient has a request wait for as long as a test does.
var Patient = httplock.WithWait(redistest.Patience)

// A Layer is a middleware, in no framework yet.
type Layer struct {
	constructor string
	patterns    []string
	opts        []httplock.Option
}

// Lock is the Layer of that middleware.
func Lock(pattern string, opts ...httplock.Option) Layer {
	return Layer{"Lock", []string{pattern}, opts}
}

// LockAll is the Layer of that middleware.
func LockAll(patterns []string, opts ...httplock.Option) Layer {
	return Layer{"LockAll", patterns, opts}
}

// Once is the Layer of that middleware.
func Once(pattern string, opts ...httplock.Option) Layer {
	return Layer{"Once", []string{pattern}, opts}
}

// Idempotent is the Layer of that middleware.
func Idempotent(scope string, opts ...httplock.Option) Layer {
	return Layer{"Idempotent", []string{scope}, opts}
}

// Build makes the layers with one framework's constructors.
func Build[M any](l *core.Locker, layers []Layer, lock, idempotent, once func(*core.Locker, string, ...httplock.Option) M,
	all func(*core.Locker, []string, ...httplock.Option) M,
) (built []M) {
	for _, y := range layers {
		switch y.constructor {
		case "Lock":
			built = append(built, lock(l, y.patterns[0], y.opts...))
		case "Idempotent":
			built = append(built, idempotent(l, y.patterns[0], y.opts...))
		case "Once":
			built = append(built, once(l, y.patterns[0], y.opts...))
		default:
			built = append(built, all(l, y.patterns, y.opts...))
		}
	}
	return built
}

// Wrap puts h behind the layers, as net/http middlewares.
func Wrap(l *core.Locker, h http.Handler, layers ...Layer) http.Handler {
	for _, guard := range slices.Backward(Build(l, layers, httplock.Lock, httplock.Idempotent, httplock.Once, httplock.LockAll)) {
		h = guard(h)
	}
	return h
}

// A Framework is a router with its middlewares.
type Framework struct {
	Name string

	// Route serves one route, written as for ServeMux, behind the layers. The only wildcard is {rest...}.
	Route func(l *core.Locker, route string, h http.Handler, layers ...Layer) http.Handler
}

// ServeMux is net/http's own Framework.
var ServeMux = Framework{"mux", func(l *core.Locker, route string, h http.Handler, layers ...Layer) http.Handler {
	mux := http.NewServeMux()
	mux.Handle(route, Wrap(l, h, layers...))
	return mux
}}

// Router builds one route in the Site's framework, and counts the runs of h. In real time its
// leases last an hour, so that neither a stall ends one nor an expiry passes for a release.
func (s *Site) Router(route string, h http.HandlerFunc, layers ...Layer) http.Handler {
	if s.network == nil {
		layers = slices.Clone(layers)
		for i, y := range layers {
			layers[i].opts = append([]httplock.Option{httplock.WithTTL(time.Hour)}, y.opts...)
		}
	}
	return s.Framework.Route(s.Locker, route, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		s.Runs.Add(1)
		h(w, r)
	}), layers...)
}

// Serve starts a server for one route and returns its URL.
func (s *Site) Serve(route string, h http.HandlerFunc, layers ...Layer) string {
	return s.Listen(s.Router(route, h, layers...))
}

// After serves h behind a middleware that only does first.
func (s *Site) After(first func(*http.Request), h http.Handler) string {
	return s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		first(r)
		h.ServeHTTP(w, r)
	}))
}

// A ConnServer is a handler with a server of its own, in place of net/http's.
type ConnServer interface {
	// ConnServer returns the function that serves a connection to its end.
	ConnServer() func(net.Conn) error
}

// Listen starts a server that ends with the test, after its handlers, and returns its URL.
func (s *Site) Listen(h http.Handler) string {
	listener := s.listener()
	if own, ok := h.(ConnServer); ok {
		s.accept(listener, own.ConnServer())
	} else {
		server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: h, ErrorLog: log.New(io.Discard, "", 0)}}
		server.Start()
		s.Cleanup(server.Close)
	}
	return "http://" + listener.Addr().String()
}

func (s *Site) listener() net.Listener {
	if s.network != nil {
		return s.network.listen()
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	s.OK(err)
	return listener
}

func (s *Site) accept(listener net.Listener, serve func(net.Conn) error) {
	var accepting, serving sync.WaitGroup
	var conns []net.Conn
	accepting.Go(func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conns = append(conns, conn)
			serving.Go(func() { _ = serve(conn) })
		}
	})
	s.Cleanup(func() {
		_ = listener.Close()
		accepting.Wait()
		for _, conn := range conns {
			_ = conn.Close()
		}
		serving.Wait()
	})
}
