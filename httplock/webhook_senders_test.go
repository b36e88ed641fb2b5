package httplock_test

import (
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

// manualsPattern returns the pattern that the manual gives for a sender.
func manualsPattern(s *rig.Site, sender string) string {
	page, err := os.ReadFile("../docs/recipes.md")
	s.OK(err)
	row := regexp.MustCompile(`(?m)^\| ` + sender + "[^|]*\\| `([^`]+)`").FindSubmatch(page)
	if row == nil {
		s.Fatalf("the manual has no pattern for %s", sender)
	}
	return string(row[1])
}

func TestManualsPatternsTellEventsApart(t *testing.T) {
	type delivery struct {
		body    string
		headers []string
	}
	github := func(hook string) delivery {
		return delivery{"{}", []string{rig.IsJSON, "X-GitHub-Delivery: 72d3162e", "X-GitHub-Hook-ID: " + hook}}
	}
	form := func(body string) delivery { return delivery{body, []string{rig.IsForm}} }
	s := rig.Real(t)
	for sender, events := range map[string][2]delivery{
		"Stripe":                   {{`{"id":"evt_1"}`, []string{rig.IsJSON}}, {`{"id":"evt_2"}`, []string{rig.IsJSON}}},
		"GitHub":                   {github("1"), github("2")},
		"Twilio, a message's":      {form("MessageSid=SM1&MessageStatus=sent"), form("MessageSid=SM1&MessageStatus=delivered")},
		"Twilio, an incoming text": {form("MessageSid=SM2&SmsStatus=received&Body=hi"), form("MessageSid=SM3&SmsStatus=received&Body=hi")},
	} {
		pattern := manualsPattern(s, sender)
		rig.Equal(s, strings.HasPrefix(pattern, "shop:"), true)
		url := s.Serve("/hook", rig.Done, rig.Once(pattern)) + "/hook"
		s.Runs.Store(0)
		for _, event := range events {
			s.Answered(s.Post(url, event.body, event.headers...), 200, "done")
			s.Replayed(s.Post(url, event.body, event.headers...), 200, "done")
		}
		rig.Equal(s, s.Runs.Load(), 2)
	}
}

func TestWebhookRoutesBehindStrippedPrefixesAreTwo(t *testing.T) {
	s := rig.Real(t)
	mux := http.NewServeMux()
	for _, prefix := range []string{"/billing", "/shipping"} {
		mux.Handle(prefix+"/", http.StripPrefix(prefix, s.Router("/hook", rig.Done, rig.Once("stripe:{json:id}"))))
	}
	url := s.Listen(mux)
	s.Answered(s.Post(url+"/billing/hook", `{"id":1}`), 200, "done")
	s.Refused(s.Post(url+"/shipping/hook", `{"id":1}`), 422, "idempotency_key_reused")
}

func TestWebhookWithoutItsIDIsLogged(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/hook", rig.Done, rig.Once("slack:{json:event_id}")) + "/hook"
	s.Refused(s.Post(url, `{"type":"url_verification","challenge":"a"}`, rig.IsJSON), 400, "bad_lock_key")
	s.Logged("pattern=slack:{json:event_id}")
	s.Logged("WithOptionalKey")
}

func TestOptionalKeyLetsAnAbsentValueThroughAndNoAmbiguousOne(t *testing.T) {
	s := rig.Real(t)
	route := func(pattern string) string {
		return s.Serve("/hook", tellKey, rig.Once(pattern, httplock.WithOptionalKey())) + "/hook"
	}
	json, form, two := route("j:{json:event_id}"), route("f:{form:id}"), route("t:{header:X-A}:{query:b}")
	for _, absent := range []rig.Reply{
		s.Post(json, `{"type":"url_verification","challenge":"a"}`, rig.IsJSON), s.Post(json, "", rig.IsJSON),
		s.Post(form, "other=1", rig.IsForm), s.Post(two, ""), s.Post(two+"?b=1", ""),
	} {
		s.Answered(absent, 200, "")
	}
	rig.Equal(s, len(s.Keys()), 0)
	for _, doubtful := range []rig.Reply{
		s.Post(json, `{"event_id":"a","event_id":"b"}`, rig.IsJSON), s.Post(json, `{"event_id":`, rig.IsJSON),
		s.Post(json, `{"event_id":["a"]}`, rig.IsJSON), s.Post(json+"?event_id=a", "{}"),
		s.Post(form, "ID=1", rig.IsForm), s.Post(form+"?id=1", "other=1", rig.IsForm), s.Post(two+"?b=1&b=2", ""),
	} {
		s.Refused(doubtful, 400, "bad_lock_key")
	}
	s.Refused(s.Post(route("c:{cookie:id}"), "", `Cookie: id={"a":1}`), 400, "bad_lock_key")
	s.Answered(s.Post(json, `{"event_id":"a"}`, rig.IsJSON), 200, "j:a")
	s.Replayed(s.Post(json, `{"event_id":"a"}`, rig.IsJSON), 200, "j:a")
}

func TestDoneEventWithoutAStoredAnswerIsAcknowledged(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/{service}", rig.Paid, rig.Once("hook:{json:id}", httplock.WithMaxResponse(1)))
	s.Answered(s.Post(url+"/billing", `{"id":1}`), 201, rig.Receipt)
	s.Replayed(s.Post(url+"/billing", `{"id":1}`), 200, "")
	s.Refused(s.Post(url+"/shipping", `{"id":1}`), 422, "idempotency_key_reused")
	rig.Equal(s, s.Runs.Load(), 1)
}

func TestWebhookThatIsDeliveredByGET(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/hook", tellKey, rig.Once("sms:{query:id}")) + "/hook"
	send := func(method, query string) rig.Reply {
		r := s.Request(bg, url+query, "")
		r.Method = method
		return s.Do(r)
	}
	s.Answered(send(http.MethodGet, "?id=1"), 200, "sms:1")
	s.Replayed(send(http.MethodGet, "?id=1"), 200, "sms:1")
	s.Replayed(send(http.MethodHead, "?id=1"), 200, "")
	s.Refused(send(http.MethodGet, "?id=1&id=2"), 400, "bad_lock_key")
	rig.Equal(s, s.Runs.Load(), 1)
	s.Answered(send(http.MethodGet, "?challenge=a"), 200, "")
	s.Answered(send(http.MethodOptions, "?id=1"), 200, "")
}
