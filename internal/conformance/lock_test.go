package conformance

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestHeldResourceGets409(t *testing.T) {
	each(t, func(s *rig.Site) {
		d := s.Door()
		url := s.Serve("/o/{id}", d.Handle, rig.Lock("order:{id}"))
		first := s.Start(bg, url+"/o/1", "")
		k, _ := core.FromContext(redistest.Receive(s, d.Entered))
		rig.Equal(s, s.Redis.Get(bg, s.Prefix+"order:1").Val(), k.Token())
		rig.Equal(s, strings.Contains(s.Refused(s.Post(url+"/o/1", ""), 409, "lock_held").Detail, "order"), false)
		other := s.Start(bg, url+"/o/2", "")
		redistest.Receive(s, d.Entered)
		d.Open()
		s.Answered(<-first, 200, "done")
		s.Answered(<-other, 200, "done")
		rig.Equal(s, s.Runs.Load(), 2)
		rig.Equal(s, len(s.Keys()), 0)
	})
}

func TestReleasedHoweverTheHandlerEndsAndNoSooner(t *testing.T) {
	ends := map[string]func(){
		"return": func() {}, "panic": func() { panic("boom") },
		"abort": func() { panic(http.ErrAbortHandler) }, "goexit": runtime.Goexit,
	}
	each(t, func(s *rig.Site) {
		for name, end := range ends {
			d := s.Door()
			url := s.Serve("/o/{id}", func(w http.ResponseWriter, r *http.Request) {
				d.Handle(w, r)
				end()
			}, rig.Lock("{id}", httplock.WithTTL(time.Hour))) + "/o/" + name
			ctx, hangUp := context.WithCancel(bg)
			s.Start(ctx, url, "")
			inside := redistest.Receive(s, d.Entered)
			hangUp()
			redistest.Receive(s, inside.Done())
			s.Refused(s.Post(url, ""), 409, "lock_held")
			d.Open()
			await(s, "the lock is released after "+name, func() bool { return len(s.Keys()) == 0 })
		}
	})
}

func TestHandlerHearsOfALostLock(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		url := s.Serve("/o/{id}", func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			_, _ = io.WriteString(w, strconv.FormatBool(errors.Is(context.Cause(r.Context()), core.ErrLost)))
		}, rig.Lock("{id}", httplock.WithMaxHold(time.Second)))
		s.Answered(s.Post(url+"/o/1", ""), 200, "true")
		s.Logged("lock lost")
	})
}

func TestTimeoutHandlerOutsideDoesNotFreeTheLock(t *testing.T) {
	each(t, func(s *rig.Site) {
		d := s.Door()
		router := s.Router("/o/{id}", d.Handle, rig.Lock("{id}"))
		ctx, timeOut := context.WithCancel(bg)
		impatient := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.TimeoutHandler(router, time.Hour, "").ServeHTTP(w, r.WithContext(ctx))
		}))
		first := s.Start(bg, impatient+"/o/1", "")
		redistest.Receive(s, d.Entered)
		timeOut()
		rig.Equal(s, (<-first).StatusCode, 503)
		s.Refused(s.Post(s.Listen(router)+"/o/1", ""), 409, "lock_held")
		d.Open()
		await(s, "the lock is released", func() bool { return len(s.Keys()) == 0 })
	})
}

// completion notes how much of the response had been sent when asked.
type completion struct {
	*httptest.ResponseRecorder
	whole func()
}

func (w completion) Write(p []byte) (int, error) {
	n, err := w.ResponseRecorder.Write(p)
	if strconv.Itoa(w.Body.Len()) == w.Header().Get("Content-Length") {
		w.whole()
	}
	return n, err
}

func (w completion) WriteString(text string) (int, error) { return w.Write([]byte(text)) }

func (w completion) Flush() {
	if w.Code == http.StatusNoContent || w.Header().Get("Content-Length") == "0" {
		w.whole()
	}
}

func sized(body string, after func(http.ResponseWriter)) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		_, _ = io.Copy(w, strings.NewReader(body))
		after(w)
	}
}

func TestReleasedBeforeTheResponseIsWhole(t *testing.T) {
	each(t, func(s *rig.Site) {
		for _, body := range []string{"x", strings.Repeat("x", 100_000)} {
			heldThen := "never whole"
			w := completion{httptest.NewRecorder(), func() { heldThen = s.Held() }}
			s.Router("/o/{id}", sized(body, func(http.ResponseWriter) {}), rig.Lock("{id}")).ServeHTTP(w, s.Request(bg, "/o/1", ""))
			rig.Equal(s, heldThen, "")
			rig.Equal(s, w.Body.String(), body)
		}
	})
}

// opaque hides its writer's abilities from all but a ResponseController.
type opaque struct{ http.ResponseWriter }

func (w opaque) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestFlushingAllOfAResponseDeliversIt(t *testing.T) {
	each(t, func(s *rig.Site) {
		d := s.Door()
		router := s.Router("/o/{id}", sized("whole", func(w http.ResponseWriter) { rig.Flush(w); <-d.Opened }), rig.Lock("{id}"))
		s.Answered(s.Post(s.Listen(router)+"/o/1", ""), 200, "whole")
		if s.Framework.Name != "gin" { // which cannot flush through such a writer
			url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { router.ServeHTTP(opaque{w}, r) }))
			s.Answered(s.Post(url+"/o/2", ""), 200, "whole")
		}
	})
}

func TestEventStreamAndTrailers(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		read := make(chan struct{}, 1) // the handler may have been told to stop
		url := s.Serve("/o/{id}", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)); err != nil {
				s.Error(err)
			}
			for range 6 { // three leases
				time.Sleep(500 * time.Millisecond)
				_, _ = io.WriteString(w, "data: tick\n")
				w.(http.Flusher).Flush()
				select {
				case <-read:
				case <-r.Context().Done():
				}
			}
			w.Header().Set("X-Sum", strconv.FormatBool(r.Context().Err() == nil))
		}, rig.Lock("{id}", httplock.WithTTL(time.Second))) + "/o/1"
		response, err := s.Client.Do(s.Request(bg, url, ""))
		s.OK(err)
		defer response.Body.Close()
		for lines := bufio.NewScanner(response.Body); lines.Scan(); read <- struct{}{} {
			s.Refused(s.Post(url, ""), 409, "lock_held")
		}
		rig.Equal(s, response.Trailer.Get("X-Sum"), "true")
		rig.Equal(s, s.Held(), "")
	})
}

// upgrade takes the connection over and says hello once told to.
func upgrade(proceed <-chan struct{}) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		conn, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			panic(err)
		}
		defer conn.Close()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
		<-proceed
		_, _ = io.WriteString(conn, "hello")
	}
}

func TestHeldThroughAnUpgrade(t *testing.T) {
	each(t, func(s *rig.Site) {
		d := s.Door()
		url := s.Serve("/o/{id}", upgrade(d.Opened), rig.Lock("{id}")) + "/o/1"
		response, err := s.Client.Do(s.Request(bg, url, "", "Connection: Upgrade", "Upgrade: websocket"))
		s.OK(err)
		defer response.Body.Close()
		s.Refused(s.Post(url, ""), 409, "lock_held")
		d.Open()
		said, _ := io.ReadAll(response.Body)
		rig.Equal(s, string(said), "hello")
		await(s, "the lock is released", func() bool { return len(s.Keys()) == 0 })
	})
}

func TestRedisUnavailable(t *testing.T) {
	eachInFakeTime(t, func(s *rig.Site) {
		s.Fault(rig.Outage)
		for i, kind := range []func(string, ...httplock.Option) rig.Layer{rig.Lock, rig.Idempotent} {
			s.Refused(s.Post(s.Serve("/o", rig.EchoBody, kind("{json:id}"))+"/o", `{"id":1}`, rig.Key), 503, "lock_unavailable")
			s.Answered(s.Post(s.Serve("/o", rig.EchoBody, kind("{json:id}", httplock.WithFailOpen()))+"/o", `{"id":1}`, rig.Key), 200, `{"id":1}`)
			rig.Equal(s, s.Runs.Load(), int64(i+1))
		}
		s.Logged("unguarded")
	})
}

func TestSkipAndOwnRefusal(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/o", s.TellName, rig.Lock("{header:X-Id}",
			httplock.WithSkip(func(r *http.Request) bool { return r.URL.RawQuery == "skip" }),
			httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, p *httplock.Problem) {
				http.Error(w, p.Code, http.StatusTeapot)
			})))
		s.Answered(s.Post(url+"/o?skip", ""), 200, "")
		s.Answered(s.Post(url+"/o", ""), 418, "bad_lock_key\n")
		rig.Equal(s, s.Runs.Load(), 1)
	})
}
