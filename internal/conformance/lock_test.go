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
)

const lease = 900 * time.Millisecond

// keptLease is for a hold that must outlast it by renewal. It survives a stall of 1.6 s.
const keptLease = 3 * lease

func TestHeldResourceGets409(t *testing.T) {
	each(t, func(s *site) {
		d := s.door()
		url := s.serve("/o/{id}", d.handle, lock("order:{id}"))
		first := s.start(bg, url+"/o/1", "")
		k, _ := core.FromContext(redistest.Receive(s, d.entered))
		equal(s, s.rdb.Get(bg, s.prefix+"order:1").Val(), k.Token())
		equal(s, strings.Contains(s.refused(s.post(url+"/o/1", ""), 409, "lock_held").Detail, "order"), false)
		other := s.start(bg, url+"/o/2", "")
		redistest.Receive(s, d.entered)
		d.open()
		s.answered(<-first, 200, "done")
		s.answered(<-other, 200, "done")
		equal(s, s.runs.Load(), 2)
		equal(s, len(s.keys()), 0)
	})
}

func TestWaiting(t *testing.T) {
	each(t, func(s *site) {
		d := s.door()
		url := s.serve("/o/{id}", d.handle, lock("order:{id}", httplock.WithWait(time.Hour), httplock.WithMaxWaiters(2))) + "/o/1"
		brief := s.serve("/o/{id}", done, lock("order:{id}", httplock.WithWait(20*time.Millisecond))) + "/o/1"
		first := s.start(bg, url, "")
		redistest.Receive(s, d.entered)
		s.refused(s.post(brief, ""), 409, "lock_held")

		ctx, hangUp := context.WithCancel(bg)
		second := s.start(bg, url, "")
		s.start(ctx, url, "")
		s.waiters("order:1", 2)
		s.refused(s.post(url, ""), 409, "lock_held")
		hangUp()
		s.waiters("order:1", 1)
		d.open()
		s.answered(<-first, 200, "done")
		s.answered(<-second, 200, "done")
		equal(s, s.runs.Load(), 2)
	})
}

func TestReleasedHoweverTheHandlerEndsAndNoSooner(t *testing.T) {
	ends := map[string]func(){
		"return": func() {}, "panic": func() { panic("boom") },
		"abort": func() { panic(http.ErrAbortHandler) }, "goexit": runtime.Goexit,
	}
	each(t, func(s *site) {
		for name, end := range ends {
			d := s.door()
			url := s.serve("/o/{id}", func(w http.ResponseWriter, r *http.Request) {
				d.handle(w, r)
				end()
			}, lock("{id}", httplock.WithTTL(time.Hour))) + "/o/" + name
			ctx, hangUp := context.WithCancel(bg)
			s.start(ctx, url, "")
			inside := redistest.Receive(s, d.entered)
			hangUp()
			redistest.Receive(s, inside.Done())
			s.refused(s.post(url, ""), 409, "lock_held")
			d.open()
			await(s, "the lock is released after "+name, func() bool { return len(s.keys()) == 0 })
		}
	})
}

func TestHandlerHearsOfALostLock(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/o/{id}", func(w http.ResponseWriter, r *http.Request) {
			<-r.Context().Done()
			_, _ = io.WriteString(w, strconv.FormatBool(errors.Is(context.Cause(r.Context()), core.ErrLost)))
		}, lock("{id}", httplock.WithMaxHold(time.Millisecond)))
		s.answered(s.postUntilRun(url+"/o/1", ""), 200, "true")
		s.logged("lock lost")
	})
}

func TestTimeoutHandlerOutsideDoesNotFreeTheLock(t *testing.T) {
	each(t, func(s *site) {
		d := s.door()
		router := s.router("/o/{id}", d.handle, lock("{id}"))
		ctx, timeOut := context.WithCancel(bg)
		impatient := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			http.TimeoutHandler(router, time.Hour, "").ServeHTTP(w, r.WithContext(ctx))
		}))
		first := s.start(bg, impatient+"/o/1", "")
		redistest.Receive(s, d.entered)
		timeOut()
		equal(s, (<-first).StatusCode, 503)
		s.refused(s.post(s.listen(router)+"/o/1", ""), 409, "lock_held")
		d.open()
		await(s, "the lock is released", func() bool { return len(s.keys()) == 0 })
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

func flush(w http.ResponseWriter) { _ = http.NewResponseController(w).Flush() }

func TestReleasedBeforeTheResponseIsWhole(t *testing.T) {
	each(t, func(s *site) {
		for _, body := range []string{"x", strings.Repeat("x", 100_000)} {
			heldThen := "never whole"
			w := completion{httptest.NewRecorder(), func() { heldThen = s.held() }}
			s.router("/o/{id}", sized(body, func(http.ResponseWriter) {}), lock("{id}")).ServeHTTP(w, s.request(bg, "/o/1", ""))
			equal(s, heldThen, "")
			equal(s, w.Body.String(), body)
		}
	})
}

// opaque hides its writer's abilities from all but a ResponseController.
type opaque struct{ http.ResponseWriter }

func (w opaque) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func TestFlushingAllOfAResponseDeliversIt(t *testing.T) {
	each(t, func(s *site) {
		d := s.door()
		router := s.router("/o/{id}", sized("whole", func(w http.ResponseWriter) { flush(w); <-d.opened }), lock("{id}"))
		s.answered(s.post(s.listen(router)+"/o/1", ""), 200, "whole")
		if s.framework != "gin" { // which cannot flush through such a writer
			url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { router.ServeHTTP(opaque{w}, r) }))
			s.answered(s.post(url+"/o/2", ""), 200, "whole")
		}
	})
}

func TestEventStreamAndTrailers(t *testing.T) {
	alone(t)
	eachProxied(t, func(s *site, _ *redistest.Proxy) {
		read := make(chan struct{}, 1) // the handler may have been told to stop
		url := s.serve("/o/{id}", func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Trailer", "X-Sum")
			if err := http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Hour)); err != nil {
				s.Error(err)
			}
			for end := time.Now().Add(keptLease + lease); time.Now().Before(end) && r.Context().Err() == nil; {
				_, _ = io.WriteString(w, "data: tick\n")
				w.(http.Flusher).Flush()
				select {
				case <-read:
					<-time.After(lease / 10)
				case <-r.Context().Done():
				}
			}
			w.Header().Set("X-Sum", strconv.FormatBool(r.Context().Err() == nil))
		}, lock("{id}", httplock.WithTTL(keptLease))) + "/o/1"
		response, err := s.client.Do(s.request(bg, url, ""))
		s.ok(err)
		defer response.Body.Close()
		for lines := bufio.NewScanner(response.Body); lines.Scan(); read <- struct{}{} {
			s.refused(s.post(url, ""), 409, "lock_held")
		}
		equal(s, response.Trailer.Get("X-Sum"), "true")
		equal(s, s.held(), "")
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
	each(t, func(s *site) {
		d := s.door()
		url := s.serve("/o/{id}", upgrade(d.opened), lock("{id}")) + "/o/1"
		response, err := s.client.Do(s.request(bg, url, "", "Connection: Upgrade", "Upgrade: websocket"))
		s.ok(err)
		defer response.Body.Close()
		s.refused(s.post(url, ""), 409, "lock_held")
		d.open()
		said, _ := io.ReadAll(response.Body)
		equal(s, string(said), "hello")
		await(s, "the lock is released", func() bool { return len(s.keys()) == 0 })
	})
}

func TestRedisUnavailable(t *testing.T) {
	eachFramework(t, func(t *testing.T, framework string) {
		s := embeddedSite(t, framework)
		s.ok(s.rdb.Close())
		for i, kind := range []func(string, ...httplock.Option) layer{lock, idempotent} {
			s.refused(s.post(s.serve("/o", echoBody, kind("{json:id}"))+"/o", `{"id":1}`, key), 503, "lock_unavailable")
			s.answered(s.post(s.serve("/o", echoBody, kind("{json:id}", httplock.WithFailOpen()))+"/o", `{"id":1}`, key), 200, `{"id":1}`)
			equal(s, s.runs.Load(), int64(i+1))
		}
		s.logged("unguarded")
	})
}

func TestHangingUpDoesNotFailOpen(t *testing.T) {
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		ctx, hangUp := context.WithCancel(bg)
		proxy.Set(func([]byte) redistest.Fault { hangUp(); return redistest.Swallow })
		s.router("/o/{id}", done, lock("{id}", httplock.WithFailOpen())).ServeHTTP(httptest.NewRecorder(), s.request(ctx, "/o/1", ""))
		equal(s, s.runs.Load(), 0)
	})
}

func TestSkipAndOwnRefusal(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/o", s.tellName, lock("{header:X-Id}",
			httplock.WithSkip(func(r *http.Request) bool { return r.URL.RawQuery == "skip" }),
			httplock.WithRefusal(func(w http.ResponseWriter, _ *http.Request, p *httplock.Problem) {
				http.Error(w, p.Code, http.StatusTeapot)
			})))
		s.answered(s.post(url+"/o?skip", ""), 200, "")
		s.answered(s.post(url+"/o", ""), 418, "bad_lock_key\n")
		equal(s, s.runs.Load(), 1)
	})
}

func TestSharedLimitedAndSeveralNames(t *testing.T) {
	each(t, func(s *site) {
		d := s.door()
		read := s.serve("/{id}", d.handle, lock("{id}", httplock.WithShared()))
		write := s.serve("/{id}", done, lock("{id}"))
		report := s.serve("/{id}", d.handle, lock("{id}", httplock.WithLimit(2)))
		transfer := s.serve("/t", d.handle, lockAll([]string{"account:{json:from}", "account:{json:to}"})) + "/t"
		running := []<-chan reply{
			s.start(bg, read+"/doc", ""), s.start(bg, read+"/doc", ""), s.start(bg, report+"/tenant", ""), s.start(bg, report+"/tenant", ""),
			s.start(bg, transfer, `{"from":1,"to":2}`), s.start(bg, transfer, `{"from":4,"to":4}`),
		}
		for range running {
			redistest.Receive(s, d.entered)
		}
		s.refused(s.post(write+"/doc", ""), 409, "lock_held")
		s.refused(s.post(report+"/tenant", ""), 409, "lock_held")
		s.refused(s.post(transfer, `{"from":0,"to":2}`), 409, "lock_held")
		d.open()
		for _, request := range running {
			s.answered(<-request, 200, "done")
		}
		equal(s, len(s.keys()), 0)
	})
}

func TestDoubleClickAndFence(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/{id}", func(w http.ResponseWriter, r *http.Request) {
			k, _ := core.FromContext(r.Context())
			if fence, err := k.Fence(r.Context()); err == nil && fence > 0 {
				done(w, r)
			}
		}, lock("{id}", httplock.WithMinHold(time.Hour)))
		s.answered(s.post(url+"/1", ""), 200, "done")
		s.refused(s.post(url+"/1", ""), 409, "lock_held")
	})
}
