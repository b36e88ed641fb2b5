package conformance

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestRouteParametersAreDecodedOnce(t *testing.T) {
	each(t, func(s *rig.Site) {
		url := s.Serve("/o/{id}/{other}", s.TellName, rig.Lock("o:{id}"))
		for path, value := range map[string]string{
			"a@b/x": "a@b", "a%40b/x": "a@b", "%34%32/x": "42", "a%20b/x": "a b", "a+b/%78": "a+b", "%7Btag%7D/x": "{tag}", "a:b/x": "a:b",
			"%2534/x": "%34", "%2534/%34": "%34", "%34/%2534": "4", "%25%33%34/x": "%34", "%2525/%78": "%25", "100%25/%78": "100%", "a%0Ab/x": "a\nb",
		} {
			s.Answered(s.Post(url+"/o/"+path, ""), 200, core.Name("o", value))
		}
		if s.Framework.Name != "gin" { // which answers 404
			s.Answered(s.Post(url+"/o/a%2Fb/x", ""), 200, "o:a%2Fb")
		}

		wildcard := map[string]string{"mux": "{rest}", "gin": "{rest}", "chi": "{*}", "echo": "{*}", "echo5": "{*}", "fiber": "{*}"}[s.Framework.Name]
		url = s.Serve("/f/{rest...}", s.TellName, rig.Lock(wildcard))
		s.Answered(s.Post(url+"/f/a/%62", ""), 200, "a%2Fb")
		s.Refused(s.Post(url+"/f/", ""), 400, "bad_lock_key")
	})
}

// The rules for names are tested in httplock. These are the parts of a request that an adapter has to bring to them.
func TestOneRequestGivesTheSameNamesInEveryRouter(t *testing.T) {
	user := httplock.WithVar("user", func(r *http.Request) (string, error) { return nonEmpty(r.URL.RawQuery) })
	header, query, cookie, field, member := rig.Lock("{header:x-t}"), rig.Lock("{query:id}"), rig.Lock("{cookie:id}"), rig.Lock("{form:id}"), rig.Lock("{json:id}")
	json, form, parts := []string{rig.IsJSON}, []string{rig.IsForm}, []string{rig.IsFormData}
	each(t, func(s *rig.Site) {
		s.Names(header, "", "", []string{"X-T: t%41", "X-T: t%41"}, "t%2541")
		s.Names(header, "", "", []string{"X-T: a", "X-T: b"}, "!more than once")
		s.Names(header, "", "", []string{"X-T: "}, "!is empty")
		s.Names(header, "", "", nil, "!is missing")
		s.Names(query, "id=a%3Ab+c", "", nil, "a%3Ab%20c")
		s.Names(query, "id=1&%69d=2", "", nil, "!more than once")
		s.Names(query, "id=2;x&id=1", "", nil, "!parsers disagree")
		s.Names(query, "id=1"+strings.Repeat("&x", 10_000), "", nil, "!over 10,000 fields")
		s.Names(cookie, "", "", []string{"Cookie: a=1; id=%61%20b+c%2525"}, "a%2Bb%2Bc%2525")
		s.Names(cookie, "", "", []string{"Cookie: id=s1; id=s2"}, "!more than once")
		s.Names(cookie, "", "", []string{"Cookie: id=é; id=1"}, "!more than once")
		s.Names(field, "id=a%20b", "x=%&%69d=a%20b&ID=a+b", []string{rig.IsForm + "; charset=UTF-8"}, "a%20b")
		s.Names(field, "id=2", "id=1", form, "!another value in the query")
		s.Names(field, "", rig.FormData("x=1", "id=a b", "id=a b"), parts, "a%20b")
		s.Names(field, "", rig.FormData("id=1", "id=2"), parts, "!more than once")
		s.Names(field, "", rig.Gzipped("id=1"), []string{rig.IsForm, rig.IsGzip}, "!still compressed")
		s.Names(member, "", `{"id":1}`, nil, "1")
		s.Names(member, "", `{"id":1}`, []string{"Content-Type: application/xml"}, "!not JSON")
		s.Names(member, "", rig.Gzipped(`{"id":1}`), []string{rig.IsJSON, rig.IsGzip}, "!still compressed")
		s.Names(rig.Lock("{var:user}", user), "ann", "", nil, "ann")
		s.Names(rig.LockAll([]string{"cart:{query:c}", "{json:items.*}"}), "c=1", `{"items":["b","a"]}`, json, "a b cart:1")
	})
}

func TestBodyOverTheCap(t *testing.T) {
	each(t, func(s *rig.Site) {
		const body = `{"id":123}`
		for _, kind := range []func(string, ...httplock.Option) rig.Layer{rig.Lock, rig.Idempotent} {
			url := s.Serve("/o", rig.EchoBody, kind("{json:id}", httplock.WithMaxBody(int64(len(body))))) + "/o"
			s.Refused(s.Post(url, body+" ", rig.Key), 413, "body_too_large")
			s.Refused(s.Chunked(url, body+" ", rig.Key), 413, "body_too_large")
			rig.Equal(s, len(s.Keys()), 0)
			s.Answered(s.Post(url, body, rig.Key), 200, body)
		}
	})
}

func TestMisconfiguredRouteGets500(t *testing.T) {
	each(t, func(s *rig.Site) {
		s.Refused(s.Post(s.Serve("/o/{id}", rig.Done, rig.Lock("o:{order}"))+"/o/1", ""), 500, "misconfigured")
		s.Logged("correct the pattern")
		s.Refused(s.Post(s.Serve("/o/{id}", rig.Done, rig.Lock("o:{var:user}"))+"/o/1", ""), 500, "misconfigured")
		s.Logged("add httplock.WithVar")
		around := httplock.Lock(s.Locker, "o:{id}")(s.Router("/o/{id}", rig.Done))
		s.Refused(s.Post(s.Listen(around)+"/o/1", ""), 500, "misconfigured")
		s.Logged("not around the mux")
		rig.Equal(s, s.Runs.Load(), 0)
	})
}

func TestRefusalForAnotherFrameworkPanicsAtSetUp(t *testing.T) {
	each(t, func(s *rig.Site) {
		defer func() { rig.Equal(s, strings.Contains(fmt.Sprint(recover()), "another framework"), true) }()
		s.Router("/", rig.Done, rig.Lock("a",
			ginlock.WithRefusal(func(*gin.Context, *httplock.Problem) {}),
			echolock.WithRefusal(func(echo.Context, *httplock.Problem) error { return nil })))
	})
}
