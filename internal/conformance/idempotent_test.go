package conformance

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

const (
	key    = "Idempotency-Key: k1"
	isJSON = "Content-Type: application/json"
)

func tellAttempt(w http.ResponseWriter, r *http.Request) {
	if status, err := strconv.Atoi(r.Header.Get("X-Status")); err == nil {
		w.WriteHeader(status)
	}
	if r.Header.Get("X-Panic") != "" {
		panic("boom")
	}
	_, _ = fmt.Fprint(w, httplock.Attempt(r.Context()))
}

func TestKeys(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", tellAttempt, idempotent("s")) + "/p"
		s.refused(s.post(url, ""), 400, "missing_idempotency_key")
		for _, bad := range []string{"", `""`, `"  "`, "a b", `"open`, `"a"b`, `"a\b"`, "é", strings.Repeat("k", 256)} {
			s.refused(s.post(url, "", "Idempotency-Key: "+bad), 400, "bad_idempotency_key")
		}
		s.refused(s.post(url, "", key, "Idempotency-Key: k2"), 400, "bad_idempotency_key")
		equal(s, len(s.keys()), 0)
		for _, good := range []string{"8e03978e-40d5-43e8-bc93-6894a57f9324", `a"{b}\`, strings.Repeat("%", 255)} {
			first := s.post(url, "", "Idempotency-Key: "+strconv.Quote(good))
			s.answered(first, 200, "1")
			equal(s, first.Header.Get("Idempotent-Replayed"), "")
			s.replayed(s.post(url, "", "Idempotency-Key: "+good), 200, "1")
		}
		for _, method := range []string{http.MethodGet, http.MethodHead, http.MethodOptions} {
			r := s.request(bg, url, "")
			r.Method = method
			equal(s, s.do(r).StatusCode, 200)
		}

		hook := s.serve("/p", tellAttempt, idempotent("s", httplock.WithKeyHeader("x-delivery"), httplock.WithOptionalKey())) + "/p"
		s.answered(s.post(hook, "", key), 200, "0")
		s.answered(s.post(hook, "", "X-Delivery: d1"), 200, "1")
		s.replayed(s.post(hook, "", "X-Delivery: d1"), 200, "1")
	})
}

func TestScopesKeepKeysApart(t *testing.T) {
	each(t, func(s *site) {
		long, short := s.serve("/p", done, idempotent("a:b"))+"/p", s.serve("/p", done, idempotent("{header:X-User}"))+"/p"
		s.post(long, "", "Idempotency-Key: c")
		s.post(short, "", "Idempotency-Key: b:c", "X-User: a")
		s.post(short, "", "Idempotency-Key: b:c", "X-User: other")
		equal(s, s.runs.Load(), 3)
	})
}

func multipartBody(boundary, content string) (body, header string) {
	return fmt.Sprintf("--%s\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\n%s\r\n--%[1]s--\r\n", boundary, content),
		"Content-Type: multipart/form-data; boundary=" + boundary
}

func TestWhatCountsAsTheSameRequest(t *testing.T) {
	type sent struct{ path, body, header string }
	json := func(body string) sent { return sent{"/a", body, isJSON} }
	form := func(boundary, content string) sent {
		body, header := multipartBody(boundary, content)
		return sent{"/a", body, header}
	}
	_, isMultipart := multipartBody("b", "")
	cases := []struct {
		first, second sent
		same          bool
	}{
		{json(`{"a":1,"b":[{"c":"é","d":null}]}`), json("{ \"b\" : [{\"d\":null,\"c\":\"\\u00e9\"}],\r\n\"a\":1 }"), true},
		{json(`{"a":1}`), json(`{"a":1.0}`), false},
		{json(`[1,2]`), json(`[2,1]`), false},
		{json(`{"a":1,"A":2}`), json(`{"A":2,"a":1}`), false},
		{json(`{"a":1,"A":2}`), json(`{"a":1,"A":2}`), true},
		{json(`{broken`), json(`{broken`), true},
		{json(`{broken`), json(`{ broken`), false},
		{form("one", "x"), form("two", "x"), true},
		{form("one", "x"), form("one", "y"), false},
		{sent{"/a", "junk", isMultipart}, sent{"/a", "other junk", isMultipart}, false},
		{sent{"/a", "", isJSON}, sent{"/b", "", isJSON}, false},
		{sent{"/a", "", isJSON}, sent{"/%61", "", isJSON}, true},
		{sent{"/a?x=1", "", isJSON}, sent{"/a?x=2", "", isJSON}, false},
	}
	each(t, func(s *site) {
		url := s.serve("/{id}", echoBody, idempotent("s"))
		for i, c := range cases {
			key := fmt.Sprint(key, i)
			s.answered(s.post(url+c.first.path, c.first.body, c.first.header, key), 200, c.first.body)
			if got := s.post(url+c.second.path, c.second.body, c.second.header, key); c.same {
				s.replayed(got, 200, c.first.body)
			} else {
				s.refused(got, 422, "idempotency_key_reused")
			}
		}
		s.post(url+"/a", "", key)
		put := s.request(bg, url+"/a", "", key)
		put.Method = http.MethodPut
		s.refused(s.do(put), 422, "idempotency_key_reused")

		own := s.serve("/p", echoBody, idempotent("own", httplock.WithFingerprint(func(_ *http.Request, body []byte) ([]byte, error) {
			if len(body) == 0 {
				return nil, errors.New("empty")
			}
			return body[:1], nil
		}))) + "/p"
		s.answered(s.post(own, "ab", key), 200, "ab")
		s.replayed(s.post(own, "ac", key), 200, "ab")
		s.refused(s.post(own, "bb", key), 422, "idempotency_key_reused")
		s.refused(s.post(own, "", key), 400, "bad_request")
	})
}

func TestDuplicatesOfASlowHandler(t *testing.T) {
	alone(t)
	eachReal(t, func(s *site) {
		d := s.door()
		url := s.serve("/p", d.handle, idempotent("s", httplock.WithTTL(keptLease))) + "/p"
		patient := s.serve("/p", d.handle, idempotent("s", httplock.WithWait(time.Hour), httplock.WithMaxWaiters(1))) + "/p"
		first := s.start(bg, url, "", key)
		redistest.Receive(s, d.entered)
		waiting := s.start(bg, patient, "", key)
		for end := time.Now().Add(keptLease + lease); time.Now().Before(end); <-time.After(lease / 20) {
			s.refused(s.post(url, "", key), 409, "request_in_progress")
		}
		s.refused(s.post(url, "other", key), 422, "idempotency_key_reused")
		d.open()
		s.answered(<-first, 200, "done")
		s.replayed(<-waiting, 200, "done")

		var retries []<-chan reply
		for range 10 {
			retries = append(retries, s.start(bg, url, "", key), s.start(bg, patient, "", key))
		}
		for _, retry := range retries {
			s.replayed(<-retry, 200, "done")
		}
		equal(s, s.runs.Load(), 1)
	})
}

func TestWhichAnswersAreStored(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", tellAttempt, idempotent("s", httplock.WithRetention(time.Hour))) + "/p"
		for i, status := range []int{401, 403, 409, 425, 429, 402} {
			s.answered(s.post(url, "", key, fmt.Sprint("X-Status: ", status)), status, fmt.Sprint(i+1))
		}
		s.replayed(s.post(url, "", key), 402, "6")
		equal(s, s.rdb.PTTL(bg, s.keys()[0]).Val().Round(time.Hour), time.Hour)

		url = s.serve("/p", tellAttempt, idempotent("own", httplock.WithStoreIf(func(status int) bool { return status == 500 }))) + "/p"
		s.answered(s.post(url, "", key), 200, "1")
		s.answered(s.post(url, "", key, "X-Status: 503"), 503, "2")
		s.answered(s.post(url, "", key, "X-Status: 500"), 500, "3")
		s.replayed(s.post(url, "", key), 500, "3")
	})
}

func TestPanicLeavesTheOutcomeUnknown(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/{id}", tellAttempt, idempotent("user:{id}")) + "/ann"
		rerun := s.serve("/{id}", tellAttempt, idempotent("user:{id}", httplock.WithRerun())) + "/ann"
		s.post(url, "", key, "X-Panic: 1")
		s.refused(s.post(url, "", key), 500, "outcome_unknown")
		s.answered(s.post(rerun, "", key), 200, "2")

		s.post(url, "", "Idempotency-Key: a/b", "X-Panic: 1")
		s.ok(s.locker.Forget(bg, core.Name("user", "ann", "a/b")))
		s.answered(s.post(url, "", "Idempotency-Key: a/b"), 200, "1")
	})
}

func TestUnreadableRecordGets500(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", done, idempotent("s", httplock.WithRerun(), httplock.WithFailOpen(),
			httplock.WithFingerprint(func(*http.Request, []byte) ([]byte, error) { return nil, nil }))) + "/p"
		_, _, err := s.locker.Once(bg, "s:k1", nil, func(context.Context) ([]byte, error) { return []byte("\x02later format"), nil })
		s.ok(err)
		s.refused(s.post(url, "", key), 500, "record_unreadable")
		s.logged("stored answer is corrupt")
		s.ok(s.rdb.Set(bg, s.keys()[0], "2 done", time.Minute).Err())
		s.refused(s.post(url, "", key), 500, "record_unreadable")
		s.logged("Once record is corrupt")
		equal(s, s.runs.Load(), 0)
	})
}

func TestHangUpDoesNotEndTheWork(t *testing.T) {
	body := strings.Repeat("x", 900_000)
	each(t, func(s *site) {
		for _, wait := range []time.Duration{0, time.Hour} {
			d, gone := s.door(), make(chan (<-chan struct{}), 1000)
			router := s.router("/p", func(w http.ResponseWriter, r *http.Request) {
				d.entered <- r.Context()
				<-d.opened
				if r.Context().Err() == nil {
					_, _ = io.Copy(w, io.LimitReader(strings.NewReader(body), 1<<30)) // stops at the first error
				}
			}, idempotent(fmt.Sprint("s", wait), httplock.WithWait(wait)))
			url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				select {
				case gone <- r.Context().Done():
				default:
				}
				router.ServeHTTP(w, r)
			})) + "/p"
			ctx, hangUp := context.WithCancel(bg)
			s.start(ctx, url, "", key)
			redistest.Receive(s, d.entered)
			hangUp()
			redistest.Receive(s, <-gone)
			d.open()
			s.replayed(s.retry(url), 200, body)
		}
	})
}

// retry repeats a request for as long as it is told to.
func (s *site) retry(url string) (got reply) {
	await(s, "the request is answered", func() bool {
		got = s.post(url, "", key)
		return got.err != nil || got.Header.Get("Retry-After") == ""
	})
	return got
}

func TestStoredBeforeTheResponseIsWhole(t *testing.T) {
	each(t, func(s *site) {
		for i, h := range []http.HandlerFunc{
			sized(strings.Repeat("x", 10_000), flush),
			func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(204); flush(w) },
			func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "0"); flush(w) },
		} {
			w := completion{httptest.NewRecorder(), sync.OnceFunc(func() {
				if keys := s.keys(); len(keys) != i+1 {
					s.Errorf("the response was whole while Redis had %q", keys)
				}
			})}
			s.router("/p", h, idempotent(fmt.Sprint("s", i))).ServeHTTP(w, s.request(bg, "/p", "", key))
			equal(s, w.Body.Len(), 10_000*max(0, 1-i))
		}
	})
}

func TestRedisGoesAwayBeforeTheStore(t *testing.T) {
	alone(t)
	eachProxied(t, func(s *site, proxy *redistest.Proxy) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			proxy.Set(redistest.Always(redistest.Reset))
			done(w, r)
		}, idempotent("s", httplock.WithTTL(time.Hour))) + "/p"
		s.answered(s.post(url, "", key), 200, "done")
		s.logged("retrying")
		proxy.Set(nil)
		s.replayed(s.retry(url), 200, "done")
	}, core.WithTimeout(lease))
}

func TestGoClientResendsOnADeadConnection(t *testing.T) {
	each(t, func(s *site) {
		router := s.router("/p", done, idempotent("s"))
		var once sync.Once
		url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/p" {
				once.Do(func() {
					router.ServeHTTP(httptest.NewRecorder(), r)
					panic(http.ErrAbortHandler)
				})
			}
			router.ServeHTTP(w, r)
		}))
		s.post(url+"/open-a-connection", "")
		s.replayed(s.post(url+"/p", "body", key), 200, "done")
		equal(s, s.runs.Load(), 1)
	})
}

func TestComposesWithLock(t *testing.T) {
	each(t, func(s *site) {
		all := httplock.WithStoreIf(func(int) bool { return true })
		for i, layers := range [][]layer{{idempotent("a", all), lock("{header:X-Id}")}, {lock("{header:X-Id}"), idempotent("b", all)}} {
			url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
				k, _ := core.FromContext(r.Context())
				sized(fmt.Sprint(k.Token() == s.rdb.Get(bg, s.prefix+"1").Val()), flush)(w, r)
			}, layers...) + "/p"
			s.refused(s.post(url, "", key), 400, "bad_lock_key")
			k, err := s.locker.Lock(bg, "1")
			s.ok(err)
			s.refused(s.post(url, "", key, "X-Id: 1"), 409, "lock_held")
			s.ok(k.Unlock(bg))
			s.answered(s.post(url, "", key, "X-Id: 1"), 200, "true")
			await(s, "the lock is released", func() bool { return s.held() == "" })
			s.replayed(s.post(url, "", key, "X-Id: 1"), 200, "true")
			equal(s, s.runs.Load(), int64(i+1))
		}
	})
}

func TestLossOfAnOuterLockReachesTheHandler(t *testing.T) {
	each(t, func(s *site) {
		d := s.door()
		s.start(bg, s.serve("/p", d.handle, lock("a", httplock.WithTTL(keptLease)), lock("b"), idempotent("s"))+"/p", "", key)
		ctx := redistest.Receive(s, d.entered)
		s.ok(s.locker.ForceUnlock(bg, "a"))
		redistest.Receive(s, ctx.Done())
		equal(s, errors.Is(context.Cause(ctx), core.ErrLost), true)
	})
}

func TestSilenceAfterBeingToldToStopIsNotSuccess(t *testing.T) {
	alone(t)
	eachReal(t, func(s *site) {
		router := s.router("/p", func(_ http.ResponseWriter, r *http.Request) {
			if _, timed := r.Context().Deadline(); !timed {
				s.rdb.Del(bg, s.prefix+"once\x1fs:k1")
			}
			<-r.Context().Done()
		}, idempotent("s", httplock.WithTTL(keptLease)))
		url := s.listen(router) + "/p"
		s.refused(s.post(url, "", key), 500, "outcome_unknown")
		s.refused(s.post(url, "", key), 500, "outcome_unknown")

		s.post(s.listen(http.TimeoutHandler(router, lease, ""))+"/p", "", key+"b")
		await(s, "the handler has returned", func() bool { return s.post(url, "", key+"b").StatusCode != 409 })
		s.refused(s.post(url, "", key+"b"), 500, "outcome_unknown")
		equal(s, s.runs.Load(), 2)
	})
}

func TestBodyConsumedByEarlierMiddleware(t *testing.T) {
	each(t, func(s *site) {
		for _, y := range []layer{idempotent("s"), lock("{json:id}")} {
			router := s.router("/p", done, y)
			url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.Copy(io.Discard, r.Body)
				router.ServeHTTP(w, r)
			}))
			s.refused(s.post(url+"/p", `{"id":1}`, key), 500, "misconfigured")
		}
		s.logged("consumed the body")
	})
}

func TestRefusalOfAnInProcessRequestIsNotTheAnswer(t *testing.T) {
	each(t, func(s *site) {
		item := httplock.Lock(s.locker, "{header:X-Id}")(http.NotFoundHandler())
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			item.ServeHTTP(httptest.NewRecorder(), r)
			done(w, r)
		}, idempotent("s")) + "/p"
		s.answered(s.post(url, "", key), 200, "done")
		s.replayed(s.post(url, "", key), 200, "done")
	})
}

func TestHandlerStoppedByAnInnerLockIsNotReplayedAsDone(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/p", func(w http.ResponseWriter, r *http.Request) {
			if r.URL.RawQuery == "begun" {
				_, _ = io.WriteString(w, "row 1,")
			}
			<-r.Context().Done()
		}, idempotent("s"), lock("l", httplock.WithMaxHold(time.Millisecond))) + "/p"
		s.refused(s.postUntilRun(url, "", key), 500, "outcome_unknown")
		s.refused(s.post(url, "", key), 500, "outcome_unknown")
		s.answered(s.postUntilRun(url+"?begun", "", key+"b"), 200, "row 1,")
		s.refused(s.post(url+"?begun", "", key+"b"), 500, "outcome_unknown")
	})
}
