package conformance

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

func tellKey(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, httplock.Key(r.Context()))
}

func TestJSONWebhookRunsOnceThoughRedeliveriesDiffer(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/hook", tellKey, once("stripe:{json:id}")) + "/hook"
		s.answered(s.post(url, `{"id":"evt_1","pending_webhooks":2}`, isJSON), 200, "stripe:evt_1")
		s.replayed(s.post(url+"?try=2", `{"pending_webhooks":1,"id":"evt_1"}`, isJSON, key), 200, "stripe:evt_1")
		s.answered(s.post(url, `{"id":"evt_2"}`, isJSON), 200, "stripe:evt_2")
		s.refused(s.post(url, `{}`, isJSON), 400, "bad_lock_key")
		equal(s, s.runs.Load(), 2)

		for _, record := range s.keys() {
			if left := s.rdb.PTTL(bg, record).Val(); left > 96*time.Hour || left < 95*time.Hour {
				s.Errorf("%q is kept for %v", record, left)
			}
		}
		equal(s, len(s.keys()), 2)
	})
}

func TestFormWebhookRunsOnce(t *testing.T) {
	each(t, func(s *site) {
		url := s.serve("/sms", tellAmount, once("twilio:{form:MessageSid}:{form:MessageStatus}")) + "/sms"
		s.answered(s.post(url, "MessageSid=SM1&MessageStatus=sent&a=1", isForm), 200, "1")
		s.replayed(s.post(url, "a=2&MessageStatus=sent&MessageSid=%53M1", isForm), 200, "1")
		s.answered(s.post(url, "MessageSid=SM1&MessageStatus=delivered&a=3", isForm), 200, "3")
	})
}

func TestWebhookStoresOnlyASuccess(t *testing.T) {
	eachReal(t, func(s *site) {
		h := func(w http.ResponseWriter, r *http.Request) {
			status, _ := strconv.Atoi(r.URL.Query().Get("status"))
			w.WriteHeader(status)
		}
		url := s.serve("/hook", h, once("hook:{header:X-Id}")) + "/hook?status="
		for _, status := range []int{304, 400, 404, 422, 500, 202} {
			s.answered(s.post(url+strconv.Itoa(status), "", "X-Id: 1"), status, "")
		}
		s.replayed(s.post(url+"500", "", "X-Id: 1"), 202, "")

		url = s.serve("/hook", h, once("own:{header:X-Id}", httplock.WithRetention(time.Hour), httplock.WithStoreIf(func(int) bool { return true })))
		s.answered(s.post(url+"/hook?status=400", "", "X-Id: 1"), 400, "")
		s.replayed(s.post(url+"/hook?status=200", "", "X-Id: 1"), 400, "")
		for _, record := range s.keys() {
			equal(s, s.rdb.PTTL(bg, record).Val() <= time.Hour, strings.Contains(record, "own:"))
		}
	})
}

func TestWebhookThatStillRunsOrLeftNoAnswer(t *testing.T) {
	eachReal(t, func(s *site) {
		d := s.door()
		url := s.serve("/hook", func(w http.ResponseWriter, r *http.Request) {
			d.handle(w, r)
			panic("boom")
		}, once("hook:{json:id}"), lock("l")) + "/hook"
		first := s.start(bg, url, `{"id":1}`)
		redistest.Receive(s, d.entered)
		s.refused(s.post(url, `{"id":1}`), 409, "request_in_progress")
		s.refused(s.post(url, `{"id":2}`), 409, "lock_held")
		d.open()
		<-first
		s.refused(s.post(url, `{"id":1}`), 500, "outcome_unknown")
		s.ok(httplock.Resolve(bg, s.locker, "hook:1", 1, 200, nil, []byte("seen")))
		s.replayed(s.post(url, `{"id":1}`), 200, "seen")
		equal(s, s.runs.Load(), 1)
	})
}

func TestWebhookAndIdempotentNeverReplayEachOthersRecords(t *testing.T) {
	eachReal(t, func(s *site) {
		hook := s.serve("/p", done, once("s:{header:Idempotency-Key}")) + "/p"
		keyed := s.serve("/p", done, idempotent("s")) + "/p"
		for i, urls := range [][2]string{{hook, keyed}, {keyed, hook}} {
			s.answered(s.post(urls[0], "", fmt.Sprint(key, i)), 200, "done")
			s.refused(s.post(urls[1], "", fmt.Sprint(key, i)), 422, "idempotency_key_reused")
		}
		s.logged("a literal of its own")
		both := s.serve("/p", done, idempotent("s"), once("s:{header:Idempotency-Key}")) + "/p"
		s.refused(s.post(both, "", key), 500, "misconfigured")
	})
}

func TestWebhookLetsAHandshakeThrough(t *testing.T) {
	eachReal(t, func(s *site) {
		r := s.request(bg, s.serve("/hook", done, once("hook:{json:id}"))+"/hook", "")
		r.Method = http.MethodGet
		s.answered(s.do(r), 200, "done")
		equal(s, len(s.keys()), 0)
	})
}

// The fingerprint and the path were computed from the description in docs/storage.md.
func TestWebhookRecordKeepsItsFormat(t *testing.T) {
	s := realSite(t, "mux")
	s.post(s.serve("/hook", done, once("hook:{json:id}"))+"/hook", `{"id":1}`)
	equal(t, strings.Fields(s.rdb.Get(bg, s.keys()[0]).Val())[3], "3b980cdf40e6b2f459ffcb15201f8d25fb1adcf98b5fe4e466e4872045059bbb")
	const path = "\x2eRedlatch-Path-6fc2d0517addd2957c1bdebfd1e8a769\x01\x00" // its length, and added with no values
	equal(t, strings.HasSuffix(s.record("hook:1"), path+"\x04done"), true)
}

func TestUnorderedFields(t *testing.T) {
	type sent struct{ query, body, header string }
	query := func(text string) sent { return sent{"?" + text, "{}", isJSON} }
	form := func(body string) sent { return sent{"", body, isForm} }
	parts := func(fields ...string) sent { return sent{"", formData(fields...), isFormData} }
	cases := []struct {
		first, second sent
		same          bool
	}{
		{query("a=1&b=x+y"), query("b=x%20y&%61=1"), true},
		{form("a=1&b=x+y&a=2"), form("b=x%20y&a=1&&a=2"), true},
		{parts("a=1", "b=2", "a=3"), parts("b=2", "a=1", "a=3"), true},
		{form("a=1&a=2"), form("a=2&a=1"), false},
		{parts("a=1", "a=2"), parts("a=2", "a=1"), false},
		{form("a=1%26b=2"), form("a=1&b=2"), false},
		{form("amount=5;x"), form("amount=900;x"), false},
		{query("amount=5;x"), query("amount=900;x"), false},
		{form("amount=5%"), form("amount=900%"), false},
		{form(`{"to":"a+b"}`), form(`{"to":"a b"}`), false},
		{sent{"?a=1", "b=2", isForm}, sent{"?b=2", "a=1", isForm}, false},
	}
	eachReal(t, func(s *site) {
		strict, loose := s.serve("/p", done, idempotent("strict"))+"/p", s.serve("/p", done, idempotent("loose", httplock.WithUnorderedFields()))+"/p"
		for i, c := range cases {
			twice := func(url string) reply {
				s.answered(s.post(url+c.first.query, c.first.body, c.first.header, fmt.Sprint(key, i)), 200, "done")
				return s.post(url+c.second.query, c.second.body, c.second.header, fmt.Sprint(key, i))
			}
			equal(s, strings.Contains(s.refused(twice(strict), 422, "idempotency_key_reused").Detail, "order of query and form fields"), true)
			if got := twice(loose); c.same {
				s.replayed(got, 200, "done")
			} else {
				equal(s, strings.Contains(s.refused(got, 422, "idempotency_key_reused").Detail, "order"), false)
			}
		}
	})
}
