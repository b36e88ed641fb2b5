package conformance

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

// fiberRoute serves POST /p, and counts the runs of the last handler.
func fiberRoute(s *rig.Site, config fiber.Config, handlers ...fiber.Handler) string {
	app, last := fiber.New(config), len(handlers)-1
	var chain []any
	for _, h := range handlers[:last] {
		chain = append(chain, h)
	}
	app.Post("/p", likeNetHTTP, append(chain, func(c fiber.Ctx) error {
		s.Runs.Add(1)
		return handlers[last](c)
	})...)
	return s.Listen(fiberApp{app}) + "/p"
}

func fiberEcho(c fiber.Ctx) error { return c.Send(bytes.Clone(c.Body())) }

func TestFiberHoldsTheLockUntilTheHandlerEndsThoughTheClientHangsUp(t *testing.T) {
	s := rig.Real(t)
	for name, end := range map[string]func() error{"error": func() error { return fiber.ErrGone }, "panic": func() error { panic("boom") }} {
		d := s.Door()
		url := fiberRoute(s, fiber.Config{}, fiberlock.Lock(s.Locker, name, httplock.WithTTL(time.Hour)), func(c fiber.Ctx) error {
			d.Entered <- c.Context()
			<-d.Opened
			return end()
		})
		ctx, hangUp := context.WithCancel(bg)
		first := s.Start(ctx, url, "")
		_, locked := core.FromContext(redistest.Receive(s, d.Entered))
		rig.Equal(t, locked, true)
		hangUp()
		<-first
		s.Refused(s.Post(url, ""), 409, "lock_held")
		d.Open()
		await(s, "the lock is released after "+name, func() bool { return len(s.Keys()) == 0 })
	}
}

func TestFiberWaitersAreServedInOrder(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		var order atomic.Int64
		url := fiberRoute(s, fiber.Config{}, fiberlock.Lock(s.Locker, "l", httplock.WithWait(time.Hour)), func(c fiber.Ctx) error {
			return c.SendString(fmt.Sprint(string(c.Body()), order.Add(1)))
		})
		k := s.Take("l")
		first := s.Start(bg, url, "a")
		s.Waiters("l", 1)
		second := s.Start(bg, url, "b")
		s.Waiters("l", 2)
		s.OK(k.Unlock(bg))
		s.Answered(<-first, 200, "a1")
		s.Answered(<-second, 200, "b2")
	})
}

func TestFiberAnswerThatCannotBeSeenIsNeverReplayed(t *testing.T) {
	s := rig.Real(t)
	for name, c := range map[string]struct {
		h      fiber.Handler
		status int
		code   string
	}{
		"stream":  {func(c fiber.Ctx) error { return c.SendStream(strings.NewReader("rows"), 4) }, 410, "response_gone"},
		"failure": {func(c fiber.Ctx) error { return c.Status(402).SendStream(strings.NewReader("why")) }, 410, "response_gone"},
		"writer": {func(c fiber.Ctx) error {
			return c.SendStreamWriter(func(w *bufio.Writer) { _, _ = w.WriteString("rows") })
		}, 410, "response_gone"},
		"nothing done": {func(c fiber.Ctx) error {
			httplock.NothingDone(c) // which does not cover a stream that is still to be produced
			return c.Status(500).SendStream(strings.NewReader("why"))
		}, 500, "outcome_unknown"},
		"hijack":           {func(c fiber.Ctx) error { c.RequestCtx().Hijack(func(net.Conn) {}); return nil }, 410, "response_gone"},
		"end":              {func(c fiber.Ctx) error { _ = c.Status(201).End(); return net.ErrClosed }, 500, "outcome_unknown"},
		"stream and error": {func(c fiber.Ctx) error { _ = c.SendStream(strings.NewReader("rows")); return fiber.ErrPaymentRequired }, 500, "outcome_unknown"},
		"drop":             {func(c fiber.Ctx) error { return c.Drop() }, 500, "outcome_unknown"},
		"timeout":          {func(c fiber.Ctx) error { c.RequestCtx().TimeoutError("late"); return nil }, 500, "outcome_unknown"},
	} {
		t.Log(name)
		s.Runs.Store(0)
		url := fiberRoute(s, fiber.Config{}, fiberlock.Idempotent(s.Locker, name), fiberlock.Lock(s.Locker, "l"), c.h)
		s.Post(url, "", rig.Key)
		s.Client.CloseIdleConnections()
		s.Refused(s.Retry(url), c.status, c.code)
		rig.Equal(t, s.Runs.Load(), 1)
	}
}

func TestFiberErrorIsStoredAndStillReachesMiddlewareFurtherOut(t *testing.T) {
	s := rig.Real(t)
	seen := make(chan string, 2)
	config := fiber.Config{ErrorHandler: func(c fiber.Ctx, err error) error {
		if c.Locals("handled") != nil {
			return nil
		}
		c.Locals("handled", true)
		c.Response().Header.Add("X-Error", "1")
		return c.Status(402).SendString(err.Error())
	}}
	url := fiberRoute(s, config, func(c fiber.Ctx) error {
		c.Set("X-Trace", c.Get("X-Trace"))
		err := c.Next()
		seen <- fmt.Sprintln(err, c.Response().StatusCode(), string(c.Response().Body()), c.GetRespHeader("X-Error"))
		return err
	}, fiberlock.Idempotent(s.Locker, "s"), func(c fiber.Ctx) error {
		c.Cookie(&fiber.Cookie{Name: "sid", Value: "secret"})
		c.Set("X-Reason", "funds")
		_ = c.Status(201).SendString("half")
		return fiber.NewError(402, "declined")
	})
	describe := func(got rig.Reply) string {
		return fmt.Sprint(got.Header["X-Trace"], got.Header["X-Reason"], got.Header["X-Error"], len(got.Cookies()))
	}
	first := s.Post(url, "", rig.Key, "X-Trace: a")
	s.Answered(first, 402, "declined")
	rig.Equal(t, <-seen, "declined 201 half \n")
	rig.Equal(t, describe(first), "[a] [funds] [1] 1")
	second := s.Post(url, "", rig.Key, "X-Trace: b")
	s.Replayed(second, 402, "declined")
	rig.Equal(t, describe(second), "[b] [funds] [1] 0")
}

func TestFiberOwnRefusalIsNotStored(t *testing.T) {
	s := rig.Real(t)
	for name, render := range map[string]func(fiber.Ctx, *httplock.Problem) error{
		"written":  func(c fiber.Ctx, p *httplock.Problem) error { return c.Status(418).SendString(p.Code) },
		"returned": func(_ fiber.Ctx, p *httplock.Problem) error { return fiber.NewError(418, p.Code) },
	} {
		url := fiberRoute(s, fiber.Config{}, fiberlock.Idempotent(s.Locker, name), fiberlock.Lock(s.Locker, "l", fiberlock.WithRefusal(render)), fiberEcho)
		k := s.Take("l")
		got := s.Post(url, "paid", rig.Key)
		s.Answered(got, 418, "lock_held")
		rig.Equal(t, got.Header.Get("Retry-After"), "1")
		s.OK(k.Unlock(bg))
		s.Answered(s.Post(url, "paid", rig.Key), 200, "paid")
	}
}

// fasthttp parses such a form before any handler runs, and keeps its fields in a map.
func TestFiberMultipartRetryMatches(t *testing.T) {
	s := rig.Real(t)
	fields := []string{"z=1", "id=7", "c=3", "b=4", "a=5", "y=6"}
	withFile := func(content string) string {
		return strings.Replace(rig.FormData(append(fields[:6:6], "f="+content)...), `"f"`, `"f"; filename="f.txt"`, 1)
	}
	for name, config := range map[string]fiber.Config{"parsed": {}, "streamed": {StreamRequestBody: true, DisablePreParseMultipartForm: true}} {
		for earlier, before := range map[string]fiber.Handler{"unread": fiber.Ctx.Next, "read": func(c fiber.Ctx) error { c.FormValue("csrf"); return c.Next() }} {
			url := fiberRoute(s, config, before, fiberlock.Idempotent(s.Locker, name+earlier), fiberlock.Lock(s.Locker, "{form:id}"), func(c fiber.Ctx) error {
				return c.SendString(c.FormValue("a") + s.Held())
			})
			s.Answered(s.Post(url, withFile("x"), rig.IsFormData, rig.Key), 200, "57")
			for range 10 {
				s.Replayed(s.Post(url, withFile("x"), rig.IsFormData, rig.Key), 200, "57")
			}
			s.Refused(s.Post(url, withFile("y"), rig.IsFormData, rig.Key), 422, "idempotency_key_reused")
		}
	}
}

func TestFiberStreamedBodyIsPutBack(t *testing.T) {
	s := rig.Real(t)
	body := rig.JSONOfLength(100_000)
	peek := httplock.WithSkip(func(r *http.Request) bool {
		_, _ = io.ReadAll(r.Body)
		return r.URL.RawQuery == "skip"
	})
	config := fiber.Config{StreamRequestBody: true}
	fromStream := func(c fiber.Ctx) error {
		read, err := io.ReadAll(c.Request().BodyStream())
		_ = c.Send(read)
		return err
	}
	for i, post := range []func(string, string, ...string) rig.Reply{s.Post, s.Chunked} {
		url := fiberRoute(s, config, fiberlock.Idempotent(s.Locker, fmt.Sprint(i)), fiberlock.Lock(s.Locker, "{json:id}"), fromStream)
		s.Answered(post(url, body, rig.IsJSON, rig.Key), 200, body)
		s.Replayed(post(url, body, rig.IsJSON, rig.Key), 200, body)
		s.Refused(post(url, strings.Replace(body, "7", "8", 1), rig.IsJSON, rig.Key), 422, "idempotency_key_reused")

		small := fiberRoute(s, config, fiberlock.Idempotent(s.Locker, "small", peek, httplock.WithMaxBody(10)), fromStream)
		s.Answered(post(small+"?skip", body), 200, body)
		refusal := post(small, rig.JSONOfLength(20), rig.Key)
		s.Refused(refusal, 413, "body_too_large")
		rig.Equal(t, refusal.Close, true) // or the rest could be taken for a request
	}
}

// fasthttp would take the rest of the stream for the next request.
func TestFiberRefusalOfAnUnreadStreamClosesTheConnection(t *testing.T) {
	s := rig.Real(t)
	url := fiberRoute(s, fiber.Config{StreamRequestBody: true}, fiberlock.Lock(s.Locker, "{query:id}"), fiberEcho)
	for body, closed := range map[string]bool{"": false, "unread": true} {
		refusal := s.Post(url, body)
		s.Refused(refusal, 400, "bad_lock_key")
		rig.Equal(t, refusal.Close, closed)
	}
	served := s.Post(url+"?id=7", "read")
	s.Answered(served, 200, "read")
	rig.Equal(t, served.Close, false)
}

func TestFiberRequestKeepsNothingOfFibersBuffers(t *testing.T) {
	s := rig.Real(t)
	kept := make(chan *http.Request, 10)
	app := fiber.New()
	app.Post("/:id", fiberlock.Lock(s.Locker, "{id}", httplock.WithSkip(func(r *http.Request) bool {
		kept <- r
		return false
	})), fiberEcho)
	url := s.Listen(fiberApp{app})
	for _, letter := range "abcde" {
		text := strings.Repeat(string(letter), 3)
		s.Answered(s.Post(url+"/"+text+"?"+text, text, "X-A: "+text), 200, text)
	}
	r := <-kept
	read, err := io.ReadAll(r.Body)
	rig.Equal(t, fmt.Sprintln(r.URL, r.RequestURI, r.Header["X-A"], len(read), err), fmt.Sprintln("/aaa?aaa /aaa?aaa [aaa] 0", http.ErrBodyReadAfterClose))
}

func TestFiberLockNamesWhatTheHandlerBinds(t *testing.T) {
	s := rig.Real(t)
	tell := func(c fiber.Ctx) error { return c.SendString(s.Held()) }
	url := fiberRoute(s, fiber.Config{}, fiberlock.Lock(s.Locker, "{query:sku}"), tell)
	s.Answered(s.Post(url+"?sku=a&SKU=a", ""), 200, "a")
	s.Refused(s.Post(url+"?sku=a&SKU=b", ""), 400, "bad_lock_key")
	s.Refused(s.Post(url+"?sku=a&sku[]=b", ""), 400, "bad_lock_key")

	url = fiberRoute(s, fiber.Config{}, func(c fiber.Ctx) error {
		c.Request().URI().QueryArgs().Set("sku", "set")
		c.Locals("user", 7)
		return c.Next()
	}, fiberlock.Lock(s.Locker, "{var:user}:{query:sku}"), tell)
	s.Answered(s.Post(url+"?sku=a", ""), 200, "7:set")

	for _, unescape := range []bool{false, true} {
		app := fiber.New(fiber.Config{UnescapePath: unescape})
		app.Use("/o/:id", fiberlock.Lock(s.Locker, "{id}"))
		app.Post("/o/:other/pay", tell)
		url = s.Listen(fiberApp{app})
		for sent, want := range map[string]string{"%34%32": "42", "a%20b": "a b", "%2534": "%34"} {
			s.Answered(s.Post(url+"/o/"+sent+"/pay", ""), 200, core.Name(want))
		}
	}
}

func TestFiberMiddlewareFurtherOutSeesValuesButNotTheLock(t *testing.T) {
	s := rig.Real(t)
	url := fiberRoute(s, fiber.Config{}, func(c fiber.Ctx) error {
		before := c.Context()
		err := c.Next()
		_, locked := core.FromContext(c.Context())
		_ = c.SendString(fmt.Sprintln(c.Context() == before, c.Context().Value(userKey{}), locked, c.Context().Err()))
		return err
	}, fiberlock.Idempotent(s.Locker, "s"), fiberlock.Lock(s.Locker, "l"), func(c fiber.Ctx) error {
		if len(c.Body()) > 0 {
			c.SetContext(context.WithValue(c.Context(), userKey{}, "ann"))
		}
		return nil
	})
	s.Answered(s.Post(url, "", rig.Key), 200, "true <nil> false <nil>\n")
	s.Answered(s.Post(url, "set", rig.Key+"b"), 200, "false ann false <nil>\n")
}

// Nothing tells whether the status was set before the stop, by a handler that then gave up.
func TestFiberBareStatusOfAStoppedHandlerIsNotReplayed(t *testing.T) {
	s := rig.Real(t)
	url := fiberRoute(s, fiber.Config{}, fiberlock.Idempotent(s.Locker, "s"), fiberlock.Lock(s.Locker, "l"), func(c fiber.Ctx) error {
		k, _ := core.FromContext(c.Context())
		s.LoseLock("l", k)
		c.Status(201)
		return nil
	})
	s.Answered(s.Post(url, "", rig.Key), 201, "")
	s.StaysUnknown(url, rig.Key)
}

func TestFiberRequestIsLeftAsItWasSent(t *testing.T) {
	s := rig.Real(t)
	url := fiberRoute(s, fiber.Config{}, fiberlock.Lock(s.Locker, "{header:Host}:{query:a}:{cookie:a}"), func(c fiber.Ctx) error {
		return c.SendString(fmt.Sprintln(string(c.Request().URI().RequestURI()), c.Get("Cookie"), s.Held()))
	})
	r := s.Request(bg, url+"?a=b%20c&ids=1,2", "", `Cookie: a="b"; state={"l":0}`)
	r.Host = "Shop"
	s.Answered(s.Do(r), 200, `/p?a=b%20c&ids=1,2 a="b"; state={"l":0} Shop:b%20c:b`+"\n")
}

func TestFiberStreamOfAnErrorIsLeftForTheClient(t *testing.T) {
	s := rig.Real(t)
	var upstream io.Reader
	config := fiber.Config{ErrorHandler: func(c fiber.Ctx, _ error) error { return c.Status(402).SendStream(upstream) }}
	url := fiberRoute(s, config, fiberlock.Idempotent(s.Locker, "s"), func(fiber.Ctx) error {
		upstream = strings.NewReader("declined")
		return fiber.ErrPaymentRequired
	})
	s.Answered(s.Post(url, "", rig.Key), 402, "declined")
	s.Refused(s.Post(url, "", rig.Key), 410, "response_gone")
}

func TestFiberReplayOfNoContentDescribesNoBody(t *testing.T) {
	s := rig.Real(t)
	config := fiber.Config{ErrorHandler: func(c fiber.Ctx, _ error) error { return c.Status(204).SendStream(strings.NewReader("x")) }}
	for name, h := range map[string]fiber.Handler{
		"written":  func(c fiber.Ctx) error { return c.Status(204).SendString("x") },
		"streamed": func(fiber.Ctx) error { return fiber.ErrConflict },
	} {
		url := fiberRoute(s, config, fiberlock.Idempotent(s.Locker, name), h)
		first, second := s.Post(url, "", rig.Key), s.Post(url, "", rig.Key)
		s.Replayed(second, 204, "")
		rig.Equal(t, second.Header.Get("Content-Type"), first.Header.Get("Content-Type"))
		rig.Equal(t, second.Header.Get("Content-Length"), first.Header.Get("Content-Length"))
	}
}

func TestFiberReplaysWhatTheClientGot(t *testing.T) {
	s := rig.Real(t)
	config := fiber.Config{DisableHeaderNormalizing: true}
	cached := func(c fiber.Ctx) error { c.Set("cache-control", "public"); return c.Next() }
	for name, h := range map[string]fiber.Handler{
		"stale length": func(c fiber.Ctx) error {
			c.Response().Header.SetContentLength(1000)
			return c.Status(402).SendString("<html>")
		},
		"header": func(c fiber.Ctx) error {
			c.Set("cache-control", "no-store")
			return c.Status(402).SendString("<html>")
		},
	} {
		url := fiberRoute(s, config, cached, fiberlock.Idempotent(s.Locker, name), h)
		first, second := s.Post(url, "", rig.Key), s.Post(url, "", rig.Key)
		s.Replayed(second, 402, "<html>")
		rig.Equal(t, fmt.Sprint(second.Header["Cache-Control"]), fmt.Sprint(first.Header["Cache-Control"]))

		// net/http would take that body for HTML.
		elsewhere := s.Post(s.Listen(httplock.Idempotent(s.Locker, name)(http.NotFoundHandler()))+"/p", "", rig.Key)
		s.Replayed(elsewhere, 402, "<html>")
		rig.Equal(t, elsewhere.Header.Get("Content-Type"), first.Header.Get("Content-Type"))
	}
}
