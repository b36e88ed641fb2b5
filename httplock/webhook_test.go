package httplock_test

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
	"github.com/redlatch/redlatch/internal/rig"
)

func tellKey(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, httplock.Key(r.Context()))
}

func TestJSONWebhookRunsOnceThoughRedeliveriesDiffer(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/hook", tellKey, rig.Once("stripe:{json:id}")) + "/hook"
	s.Answered(s.Post(url, `{"id":"evt_1","pending_webhooks":2}`, rig.IsJSON), 200, "stripe:evt_1")
	s.Replayed(s.Post(url+"?try=2", `{"pending_webhooks":1,"id":"evt_1"}`, rig.IsJSON, rig.Key), 200, "stripe:evt_1")
	s.Answered(s.Post(url, `{"id":"evt_2"}`, rig.IsJSON), 200, "stripe:evt_2")
	s.Refused(s.Post(url, `{}`, rig.IsJSON), 400, "bad_lock_key")
	rig.Equal(s, s.Runs.Load(), 2)

	for _, record := range s.Keys() {
		if left := s.Redis.PTTL(bg, record).Val(); left > 96*time.Hour || left < 95*time.Hour {
			s.Errorf("%q is kept for %v", record, left)
		}
	}
	rig.Equal(s, len(s.Keys()), 2)
}

func TestFormWebhookRunsOnce(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/sms", rig.TellAmount, rig.Once("twilio:{form:MessageSid}:{form:MessageStatus}")) + "/sms"
	s.Answered(s.Post(url, "MessageSid=SM1&MessageStatus=sent&a=1", rig.IsForm), 200, "1")
	s.Replayed(s.Post(url, "a=2&MessageStatus=sent&MessageSid=%53M1", rig.IsForm), 200, "1")
	s.Answered(s.Post(url, "MessageSid=SM1&MessageStatus=delivered&a=3", rig.IsForm), 200, "3")
}

func TestWebhookStoresOnlyASuccess(t *testing.T) {
	s := rig.Real(t)
	h := func(w http.ResponseWriter, r *http.Request) {
		status, _ := strconv.Atoi(r.URL.Query().Get("status"))
		w.WriteHeader(status)
	}
	url := s.Serve("/hook", h, rig.Once("hook:{header:X-Id}")) + "/hook?status="
	for _, status := range []int{304, 400, 404, 422, 500, 202} {
		s.Answered(s.Post(url+strconv.Itoa(status), "", "X-Id: 1"), status, "")
	}
	s.Replayed(s.Post(url+"500", "", "X-Id: 1"), 202, "")

	url = s.Serve("/hook", h, rig.Once("own:{header:X-Id}", httplock.WithRetention(time.Hour), httplock.WithStoreIf(func(int) bool { return true })))
	s.Answered(s.Post(url+"/hook?status=400", "", "X-Id: 1"), 400, "")
	s.Replayed(s.Post(url+"/hook?status=200", "", "X-Id: 1"), 400, "")
	for _, record := range s.Keys() {
		rig.Equal(s, s.Redis.PTTL(bg, record).Val() <= time.Hour, strings.Contains(record, "own:"))
	}
}

func TestWebhookThatStillRunsOrLeftNoAnswer(t *testing.T) {
	s := rig.Real(t)
	d := s.Door()
	url := s.Serve("/hook", func(w http.ResponseWriter, r *http.Request) {
		d.Handle(w, r)
		panic("boom")
	}, rig.Once("hook:{json:id}"), rig.Lock("l")) + "/hook"
	first := s.Start(bg, url, `{"id":1}`)
	redistest.Receive(s, d.Entered)
	s.Refused(s.Post(url, `{"id":1}`), 409, "request_in_progress")
	s.Refused(s.Post(url, `{"id":2}`), 409, "lock_held")
	d.Open()
	<-first
	s.Refused(s.Post(url, `{"id":1}`), 500, "outcome_unknown")
	s.OK(httplock.Resolve(bg, s.Locker, "hook:1", 1, 200, nil, []byte("seen")))
	s.Replayed(s.Post(url, `{"id":1}`), 200, "seen")
	rig.Equal(s, s.Runs.Load(), 1)
}

func TestWebhookAndIdempotentNeverReplayEachOthersRecords(t *testing.T) {
	s := rig.Real(t)
	hook := s.Serve("/p", rig.Done, rig.Once("s:{header:Idempotency-Key}")) + "/p"
	keyed := s.Serve("/p", rig.Done, rig.Idempotent("s")) + "/p"
	for i, urls := range [][2]string{{hook, keyed}, {keyed, hook}} {
		s.Answered(s.Post(urls[0], "", fmt.Sprint(rig.Key, i)), 200, "done")
		s.Refused(s.Post(urls[1], "", fmt.Sprint(rig.Key, i)), 422, "idempotency_key_reused")
	}
	s.Logged("a literal of its own")
	both := s.Serve("/p", rig.Done, rig.Idempotent("s"), rig.Once("s:{header:Idempotency-Key}")) + "/p"
	s.Refused(s.Post(both, "", rig.Key), 500, "misconfigured")
}

func TestWebhookLetsAHandshakeThrough(t *testing.T) {
	s := rig.Real(t)
	r := s.Request(bg, s.Serve("/hook", rig.Done, rig.Once("hook:{json:id}"))+"/hook", "")
	r.Method = http.MethodGet
	s.Answered(s.Do(r), 200, "done")
	rig.Equal(s, len(s.Keys()), 0)
}
