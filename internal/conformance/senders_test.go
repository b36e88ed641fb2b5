package conformance

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/httplock"
)

// manualsPattern returns the pattern that the manual gives for a sender.
func manualsPattern(s *site, sender string) string {
	page, err := os.ReadFile("../../docs/recipes.md")
	s.ok(err)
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
		return delivery{"{}", []string{isJSON, "X-GitHub-Delivery: 72d3162e", "X-GitHub-Hook-ID: " + hook}}
	}
	form := func(body string) delivery { return delivery{body, []string{isForm}} }
	eachReal(t, func(s *site) {
		for sender, events := range map[string][2]delivery{
			"Stripe":                   {{`{"id":"evt_1"}`, []string{isJSON}}, {`{"id":"evt_2"}`, []string{isJSON}}},
			"GitHub":                   {github("1"), github("2")},
			"Twilio, a message's":      {form("MessageSid=SM1&MessageStatus=sent"), form("MessageSid=SM1&MessageStatus=delivered")},
			"Twilio, an incoming text": {form("MessageSid=SM2&SmsStatus=received&Body=hi"), form("MessageSid=SM3&SmsStatus=received&Body=hi")},
		} {
			pattern := manualsPattern(s, sender)
			equal(s, strings.HasPrefix(pattern, "shop:"), true)
			url := s.serve("/hook", done, once(pattern)) + "/hook"
			s.runs.Store(0)
			for _, event := range events {
				s.answered(s.post(url, event.body, event.headers...), 200, "done")
				s.replayed(s.post(url, event.body, event.headers...), 200, "done")
			}
			equal(s, s.runs.Load(), 2)
		}
	})
}

func TestWebhookRouteDoesNotAcknowledgeAnothersEvent(t *testing.T) {
	each(t, func(s *site) {
		const pattern, event = "stripe:{json:id}", `{"id":1}`
		url := s.serve("/{service}", done, once(pattern))
		s.answered(s.post(url+"/billing", event), 200, "done")
		s.refused(s.post(url+"/shipping", event), 422, "idempotency_key_reused")
		s.logged("a literal of its own")
		got := s.post(url+"/%62illing?try=2", event)
		s.replayed(got, 200, "done")
		equal(s, strings.Contains(strings.ToLower(fmt.Sprint(got.Header)), "redlatch"), false)

		sharing := s.serve("/{service}", done, once(pattern, httplock.WithAnyPath()))
		s.replayed(s.post(sharing+"/shipping", event), 200, "done")
		s.answered(s.post(sharing+"/shipping", `{"id":2}`), 200, "done")
		s.refused(s.post(url+"/billing", `{"id":2}`), 422, "idempotency_key_reused")
		equal(s, s.runs.Load(), 2)
	})
}

func TestWebhookRoutesBehindStrippedPrefixesAreTwo(t *testing.T) {
	s := realSite(t, "mux")
	mux := http.NewServeMux()
	for _, prefix := range []string{"/billing", "/shipping"} {
		mux.Handle(prefix+"/", http.StripPrefix(prefix, s.router("/hook", done, once("stripe:{json:id}"))))
	}
	url := s.listen(mux)
	s.answered(s.post(url+"/billing/hook", `{"id":1}`), 200, "done")
	s.refused(s.post(url+"/shipping/hook", `{"id":1}`), 422, "idempotency_key_reused")
}

func TestWebhookWithoutItsIDIsLogged(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/hook", done, once("slack:{json:event_id}")) + "/hook"
		s.refused(s.post(url, `{"type":"url_verification","challenge":"a"}`, isJSON), 400, "bad_lock_key")
		s.logged("pattern=slack:{json:event_id}")
		s.logged("WithOptionalKey")
	})
}

func TestOptionalKeyLetsAnAbsentValueThroughAndNoAmbiguousOne(t *testing.T) {
	eachReal(t, func(s *site) {
		route := func(pattern string) string {
			return s.serve("/hook", tellKey, once(pattern, httplock.WithOptionalKey())) + "/hook"
		}
		json, form, two := route("j:{json:event_id}"), route("f:{form:id}"), route("t:{header:X-A}:{query:b}")
		for _, absent := range []reply{
			s.post(json, `{"type":"url_verification","challenge":"a"}`, isJSON), s.post(json, "", isJSON),
			s.post(form, "other=1", isForm), s.post(two, ""), s.post(two+"?b=1", ""),
		} {
			s.answered(absent, 200, "")
		}
		equal(s, len(s.keys()), 0)
		for _, doubtful := range []reply{
			s.post(json, `{"event_id":"a","event_id":"b"}`, isJSON), s.post(json, `{"event_id":`, isJSON),
			s.post(json, `{"event_id":["a"]}`, isJSON), s.post(json+"?event_id=a", "{}"),
			s.post(form, "ID=1", isForm), s.post(form+"?id=1", "other=1", isForm), s.post(two+"?b=1&b=2", ""),
		} {
			s.refused(doubtful, 400, "bad_lock_key")
		}
		if s.framework != "fiber" { // whose newer versions drop such a cookie, for the handler too
			s.refused(s.post(route("c:{cookie:id}"), "", `Cookie: id={"a":1}`), 400, "bad_lock_key")
		}
		s.answered(s.post(json, `{"event_id":"a"}`, isJSON), 200, "j:a")
		s.replayed(s.post(json, `{"event_id":"a"}`, isJSON), 200, "j:a")
	})
}

func TestDoneEventWithoutAStoredAnswerIsAcknowledged(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/{service}", paid, once("hook:{json:id}", httplock.WithMaxResponse(1)))
		s.answered(s.post(url+"/billing", `{"id":1}`), 201, receipt)
		s.replayed(s.post(url+"/billing", `{"id":1}`), 200, "")
		s.refused(s.post(url+"/shipping", `{"id":1}`), 422, "idempotency_key_reused")
		equal(s, s.runs.Load(), 1)
	})
}

func TestWebhookThatIsDeliveredByGET(t *testing.T) {
	eachReal(t, func(s *site) {
		url := s.serve("/hook", tellKey, once("sms:{query:id}")) + "/hook"
		send := func(method, query string) reply {
			r := s.request(bg, url+query, "")
			r.Method = method
			return s.do(r)
		}
		s.answered(send(http.MethodGet, "?id=1"), 200, "sms:1")
		s.replayed(send(http.MethodGet, "?id=1"), 200, "sms:1")
		s.replayed(send(http.MethodHead, "?id=1"), 200, "")
		s.refused(send(http.MethodGet, "?id=1&id=2"), 400, "bad_lock_key")
		equal(s, s.runs.Load(), 1)
		s.answered(send(http.MethodGet, "?challenge=a"), 200, "")
		s.answered(send(http.MethodOptions, "?id=1"), 200, "")
	})
}

func TestKeyInAnotherEncodingIsRefused(t *testing.T) {
	eachReal(t, func(s *site) {
		for _, y := range []layer{once("hook:{json:id}"), idempotent("user:{json:id}")} {
			url := s.serve("/p", done, y) + "/p"
			for _, id := range []string{"M\xfcller", "M\xf6ller", `M\ud800ller`} {
				equal(s, strings.Contains(s.refused(s.post(url, `{"id":"`+id+`"}`, isJSON, key), 400, "bad_lock_key").Detail, "UTF-8"), true)
			}
			s.answered(s.post(url, `{"id":"Müller","note":"`+"\xfc"+`"}`, isJSON, key), 200, "done")
		}
		// encoding/json gives the handler one id for both, so they need the one lock.
		s.answered(s.post(s.serve("/p", s.tellName, lock("{json:id}"))+"/p", "{\"id\":\"\xfc\"}", isJSON), 200, "%EF%BF%BD")
	})
}

func TestJSONThatIsSentAsTextIsNoForm(t *testing.T) {
	const sns = `{"TopicArn":"orders","SubscribeURL":"https://sns.example/?Action=Confirm&TopicArn=orders&Token=1"}`
	eachReal(t, func(s *site) {
		url := s.serve("/hook", func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.WriteString(w, httplock.Key(r.Context())+r.FormValue("TopicArn"))
		}, once("sns:{json:TopicArn}")) + "/hook"
		s.answered(s.post(url, sns, "Content-Type: text/plain; charset=UTF-8"), 200, "sns:orders")
		s.replayed(s.post(url, sns), 200, "sns:orders")
		s.refused(s.post(url, sns, isForm), 400, "bad_lock_key")
		s.refused(s.post(url+"?TopicArn=other", sns, "Content-Type: text/plain"), 400, "bad_lock_key")
	})
}

func TestFailedWebhookIsProcessedOnRedelivery(t *testing.T) {
	eachNative(t, func(s *site) {
		url := s.listen(s.native(native{layers: []layer{once("hook:{json:id}")}, work: failsOnce})) + "/p"
		equal(s, s.post(url, `{"id":1}`).StatusCode, 500)
		s.answered(s.post(url, `{"id":1}`), 201, receipt)
		s.replayed(s.post(url, `{"id":1}`), 201, receipt)
	})
}

func TestWebhookPatternWhoseLastPartIsEmptyPanicsAtSetUp(t *testing.T) {
	s := embeddedSite(t, "mux")
	httplock.Idempotent(s.locker, "user:") // which the client's key follows
	defer func() { equal(t, strings.Contains(fmt.Sprint(recover()), "last part is empty"), true) }()
	httplock.Once(s.locker, "hook:{json:id}:")
}
