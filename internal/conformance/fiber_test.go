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
)

// fiberRoute serves POST /p, and counts the runs of the last handler.
func (s *site) fiberRoute(config fiber.Config, handlers ...fiber.Handler) string {
	app, last := fiber.New(config), len(handlers)-1
	var chain []any
	for _, h := range handlers[:last] {
		chain = append(chain, h)
	}
	app.Post("/p", likeNetHTTP, append(chain, func(c fiber.Ctx) error {
		s.runs.Add(1)
		return handlers[last](c)
	})...)
	return s.listenFiber(app) + "/p"
}

func fiberEcho(c fiber.Ctx) error { return c.Send(bytes.Clone(c.Body())) }

func (s *site) postChunked(url, body string, headers ...string) reply {
	r := s.request(bg, url, "", headers...)
	r.Body, r.ContentLength = io.NopCloser(strings.NewReader(body)), -1
	return s.do(r)
}

func TestFiberHoldsTheLockUntilTheHandlerEndsThoughTheClientHangsUp(t *testing.T) {
	s := realSite(t, "fiber")
	for name, end := range map[string]func() error{"error": func() error { return fiber.ErrGone }, "panic": func() error { panic("boom") }} {
		d := s.door()
		url := s.fiberRoute(fiber.Config{}, fiberlock.Lock(s.locker, name, httplock.WithTTL(time.Hour)), func(c fiber.Ctx) error {
			d.entered <- c.Context()
			<-d.opened
			return end()
		})
		ctx, hangUp := context.WithCancel(bg)
		first := s.start(ctx, url, "")
		_, locked := core.FromContext(redistest.Receive(s, d.entered))
		equal(t, locked, true)
		hangUp()
		<-first
		s.refused(s.post(url, ""), 409, "lock_held")
		d.open()
		await(s, "the lock is released after "+name, func() bool { return len(s.keys()) == 0 })
	}
}

func TestFiberWaitersAreServedInOrder(t *testing.T) {
	s := realSite(t, "fiber")
	var order atomic.Int64
	url := s.fiberRoute(fiber.Config{}, fiberlock.Lock(s.locker, "l", httplock.WithWait(time.Hour)), func(c fiber.Ctx) error {
		return c.SendString(fmt.Sprint(string(c.Body()), order.Add(1)))
	})
	k, err := s.locker.Lock(bg, "l")
	s.ok(err)
	first := s.start(bg, url, "a")
	s.waiters("l", 1)
	second := s.start(bg, url, "b")
	s.waiters("l", 2)
	s.ok(k.Unlock(bg))
	s.answered(<-first, 200, "a1")
	s.answered(<-second, 200, "b2")
}

func TestFiberAnswerThatCannotBeSeenIsNeverReplayed(t *testing.T) {
	s := realSite(t, "fiber")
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
		s.runs.Store(0)
		url := s.fiberRoute(fiber.Config{}, fiberlock.Idempotent(s.locker, name), fiberlock.Lock(s.locker, "l"), c.h)
		s.post(url, "", key)
		s.client.CloseIdleConnections()
		s.refused(s.retry(url), c.status, c.code)
		equal(t, s.runs.Load(), 1)
	}
}

func TestFiberErrorIsStoredAndStillReachesMiddlewareFurtherOut(t *testing.T) {
	s := realSite(t, "fiber")
	seen := make(chan string, 2)
	config := fiber.Config{ErrorHandler: func(c fiber.Ctx, err error) error {
		if c.Locals("handled") != nil {
			return nil
		}
		c.Locals("handled", true)
		c.Response().Header.Add("X-Error", "1")
		return c.Status(402).SendString(err.Error())
	}}
	url := s.fiberRoute(config, func(c fiber.Ctx) error {
		c.Set("X-Trace", c.Get("X-Trace"))
		err := c.Next()
		seen <- fmt.Sprintln(err, c.Response().StatusCode(), string(c.Response().Body()), c.GetRespHeader("X-Error"))
		return err
	}, fiberlock.Idempotent(s.locker, "s"), func(c fiber.Ctx) error {
		c.Cookie(&fiber.Cookie{Name: "sid", Value: "secret"})
		c.Set("X-Reason", "funds")
		_ = c.Status(201).SendString("half")
		return fiber.NewError(402, "declined")
	})
	describe := func(got reply) string {
		return fmt.Sprint(got.Header["X-Trace"], got.Header["X-Reason"], got.Header["X-Error"], len(got.Cookies()))
	}
	first := s.post(url, "", key, "X-Trace: a")
	s.answered(first, 402, "declined")
	equal(t, <-seen, "declined 201 half \n")
	equal(t, describe(first), "[a] [funds] [1] 1")
	second := s.post(url, "", key, "X-Trace: b")
	s.replayed(second, 402, "declined")
	equal(t, describe(second), "[b] [funds] [1] 0")
}

func TestFiberOwnRefusalIsNotStored(t *testing.T) {
	s := realSite(t, "fiber")
	for name, render := range map[string]func(fiber.Ctx, *httplock.Problem) error{
		"written":  func(c fiber.Ctx, p *httplock.Problem) error { return c.Status(418).SendString(p.Code) },
		"returned": func(_ fiber.Ctx, p *httplock.Problem) error { return fiber.NewError(418, p.Code) },
	} {
		url := s.fiberRoute(fiber.Config{}, fiberlock.Idempotent(s.locker, name), fiberlock.Lock(s.locker, "l", fiberlock.WithRefusal(render)), fiberEcho)
		k, err := s.locker.Lock(bg, "l")
		s.ok(err)
		got := s.post(url, "paid", key)
		s.answered(got, 418, "lock_held")
		equal(t, got.Header.Get("Retry-After"), "1")
		s.ok(k.Unlock(bg))
		s.answered(s.post(url, "paid", key), 200, "paid")
	}
}

// fasthttp parses such a form before any handler runs, and keeps its fields in a map.
func TestFiberMultipartRetryMatches(t *testing.T) {
	s := realSite(t, "fiber")
	fields := []string{"z=1", "id=7", "c=3", "b=4", "a=5", "y=6"}
	withFile := func(content string) string {
		return strings.Replace(formData(append(fields[:6:6], "f="+content)...), `"f"`, `"f"; filename="f.txt"`, 1)
	}
	for name, config := range map[string]fiber.Config{"parsed": {}, "streamed": {StreamRequestBody: true, DisablePreParseMultipartForm: true}} {
		for earlier, before := range map[string]fiber.Handler{"unread": fiber.Ctx.Next, "read": func(c fiber.Ctx) error { c.FormValue("csrf"); return c.Next() }} {
			url := s.fiberRoute(config, before, fiberlock.Idempotent(s.locker, name+earlier), fiberlock.Lock(s.locker, "{form:id}"), func(c fiber.Ctx) error {
				return c.SendString(c.FormValue("a") + s.held())
			})
			s.answered(s.post(url, withFile("x"), isFormData, key), 200, "57")
			for range 10 {
				s.replayed(s.post(url, withFile("x"), isFormData, key), 200, "57")
			}
			s.refused(s.post(url, withFile("y"), isFormData, key), 422, "idempotency_key_reused")
		}
	}
}

func TestFiberStreamedBodyIsPutBack(t *testing.T) {
	s := realSite(t, "fiber")
	body := jsonOfLength(100_000)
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
	for i, post := range []func(string, string, ...string) reply{s.post, s.postChunked} {
		url := s.fiberRoute(config, fiberlock.Idempotent(s.locker, fmt.Sprint(i)), fiberlock.Lock(s.locker, "{json:id}"), fromStream)
		s.answered(post(url, body, isJSON, key), 200, body)
		s.replayed(post(url, body, isJSON, key), 200, body)
		s.refused(post(url, strings.Replace(body, "7", "8", 1), isJSON, key), 422, "idempotency_key_reused")

		small := s.fiberRoute(config, fiberlock.Idempotent(s.locker, "small", peek, httplock.WithMaxBody(10)), fromStream)
		s.answered(post(small+"?skip", body), 200, body)
		refusal := post(small, jsonOfLength(20), key)
		s.refused(refusal, 413, "body_too_large")
		equal(t, refusal.Close, true) // or the rest could be taken for a request
	}
}

// fasthttp would take the rest of the stream for the next request.
func TestFiberRefusalOfAnUnreadStreamClosesTheConnection(t *testing.T) {
	s := realSite(t, "fiber")
	url := s.fiberRoute(fiber.Config{StreamRequestBody: true}, fiberlock.Lock(s.locker, "{query:id}"), fiberEcho)
	for body, closed := range map[string]bool{"": false, "unread": true} {
		refusal := s.post(url, body)
		s.refused(refusal, 400, "bad_lock_key")
		equal(t, refusal.Close, closed)
	}
	served := s.post(url+"?id=7", "read")
	s.answered(served, 200, "read")
	equal(t, served.Close, false)
}

func TestFiberRequestKeepsNothingOfFibersBuffers(t *testing.T) {
	s := realSite(t, "fiber")
	kept := make(chan *http.Request, 10)
	app := fiber.New()
	app.Post("/:id", fiberlock.Lock(s.locker, "{id}", httplock.WithSkip(func(r *http.Request) bool {
		kept <- r
		return false
	})), fiberEcho)
	url := s.listenFiber(app)
	for _, letter := range "abcde" {
		text := strings.Repeat(string(letter), 3)
		s.answered(s.post(url+"/"+text+"?"+text, text, "X-A: "+text), 200, text)
	}
	r := <-kept
	read, err := io.ReadAll(r.Body)
	equal(t, fmt.Sprintln(r.URL, r.RequestURI, r.Header["X-A"], len(read), err), fmt.Sprintln("/aaa?aaa /aaa?aaa [aaa] 0", http.ErrBodyReadAfterClose))
}

func TestFiberLockNamesWhatTheHandlerBinds(t *testing.T) {
	s := realSite(t, "fiber")
	tell := func(c fiber.Ctx) error { return c.SendString(s.held()) }
	url := s.fiberRoute(fiber.Config{}, fiberlock.Lock(s.locker, "{query:sku}"), tell)
	s.answered(s.post(url+"?sku=a&SKU=a", ""), 200, "a")
	s.refused(s.post(url+"?sku=a&SKU=b", ""), 400, "bad_lock_key")
	s.refused(s.post(url+"?sku=a&sku[]=b", ""), 400, "bad_lock_key")

	url = s.fiberRoute(fiber.Config{}, func(c fiber.Ctx) error {
		c.Request().URI().QueryArgs().Set("sku", "set")
		c.Locals("user", 7)
		return c.Next()
	}, fiberlock.Lock(s.locker, "{var:user}:{query:sku}"), tell)
	s.answered(s.post(url+"?sku=a", ""), 200, "7:set")

	for _, unescape := range []bool{false, true} {
		app := fiber.New(fiber.Config{UnescapePath: unescape})
		app.Use("/o/:id", fiberlock.Lock(s.locker, "{id}"))
		app.Post("/o/:other/pay", tell)
		url = s.listenFiber(app)
		for sent, want := range map[string]string{"%34%32": "42", "a%20b": "a b", "%2534": "%34"} {
			s.answered(s.post(url+"/o/"+sent+"/pay", ""), 200, core.Name(want))
		}
	}
}

func TestFiberMiddlewareFurtherOutSeesValuesButNotTheLock(t *testing.T) {
	s := realSite(t, "fiber")
	url := s.fiberRoute(fiber.Config{}, func(c fiber.Ctx) error {
		before := c.Context()
		err := c.Next()
		_, locked := core.FromContext(c.Context())
		_ = c.SendString(fmt.Sprintln(c.Context() == before, c.Context().Value(userKey{}), locked, c.Context().Err()))
		return err
	}, fiberlock.Idempotent(s.locker, "s"), fiberlock.Lock(s.locker, "l"), func(c fiber.Ctx) error {
		if len(c.Body()) > 0 {
			c.SetContext(context.WithValue(c.Context(), userKey{}, "ann"))
		}
		return nil
	})
	s.answered(s.post(url, "", key), 200, "true <nil> false <nil>\n")
	s.answered(s.post(url, "set", key+"b"), 200, "false ann false <nil>\n")
}

// Nothing tells whether the status was set before the stop, by a handler that then gave up.
func TestFiberBareStatusOfAStoppedHandlerIsNotReplayed(t *testing.T) {
	s := realSite(t, "fiber")
	url := s.fiberRoute(fiber.Config{}, fiberlock.Idempotent(s.locker, "s"), fiberlock.Lock(s.locker, "l"), func(c fiber.Ctx) error {
		k, _ := core.FromContext(c.Context())
		_ = s.locker.ForceUnlock(bg, "l")
		_ = k.Extend(bg, time.Minute) // which finds the lock gone
		c.Status(201)
		return nil
	})
	s.answered(s.post(url, "", key), 201, "")
	s.staysUnknown(url, key)
}

func TestFiberRequestIsLeftAsItWasSent(t *testing.T) {
	s := realSite(t, "fiber")
	url := s.fiberRoute(fiber.Config{}, fiberlock.Lock(s.locker, "{header:Host}:{query:a}:{cookie:a}"), func(c fiber.Ctx) error {
		return c.SendString(fmt.Sprintln(string(c.Request().URI().RequestURI()), c.Get("Cookie"), s.held()))
	})
	r := s.request(bg, url+"?a=b%20c&ids=1,2", "", `Cookie: a="b"; state={"l":0}`)
	r.Host = "Shop"
	s.answered(s.do(r), 200, `/p?a=b%20c&ids=1,2 a="b"; state={"l":0} Shop:b%20c:b`+"\n")
}

func TestFiberStreamOfAnErrorIsLeftForTheClient(t *testing.T) {
	s := realSite(t, "fiber")
	var upstream io.Reader
	config := fiber.Config{ErrorHandler: func(c fiber.Ctx, _ error) error { return c.Status(402).SendStream(upstream) }}
	url := s.fiberRoute(config, fiberlock.Idempotent(s.locker, "s"), func(fiber.Ctx) error {
		upstream = strings.NewReader("declined")
		return fiber.ErrPaymentRequired
	})
	s.answered(s.post(url, "", key), 402, "declined")
	s.refused(s.post(url, "", key), 410, "response_gone")
}

func TestFiberReplayOfNoContentDescribesNoBody(t *testing.T) {
	s := realSite(t, "fiber")
	config := fiber.Config{ErrorHandler: func(c fiber.Ctx, _ error) error { return c.Status(204).SendStream(strings.NewReader("x")) }}
	for name, h := range map[string]fiber.Handler{
		"written":  func(c fiber.Ctx) error { return c.Status(204).SendString("x") },
		"streamed": func(fiber.Ctx) error { return fiber.ErrConflict },
	} {
		url := s.fiberRoute(config, fiberlock.Idempotent(s.locker, name), h)
		first, second := s.post(url, "", key), s.post(url, "", key)
		s.replayed(second, 204, "")
		equal(t, second.Header.Get("Content-Type"), first.Header.Get("Content-Type"))
		equal(t, second.Header.Get("Content-Length"), first.Header.Get("Content-Length"))
	}
}

func TestFiberReplaysWhatTheClientGot(t *testing.T) {
	s := realSite(t, "fiber")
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
		url := s.fiberRoute(config, cached, fiberlock.Idempotent(s.locker, name), h)
		first, second := s.post(url, "", key), s.post(url, "", key)
		s.replayed(second, 402, "<html>")
		equal(t, fmt.Sprint(second.Header["Cache-Control"]), fmt.Sprint(first.Header["Cache-Control"]))

		// net/http would take that body for HTML.
		elsewhere := s.post(s.listen(httplock.Idempotent(s.locker, name)(http.NotFoundHandler()))+"/p", "", key)
		s.replayed(elsewhere, 402, "<html>")
		equal(t, elsewhere.Header.Get("Content-Type"), first.Header.Get("Content-Type"))
	}
}
