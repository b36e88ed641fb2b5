package conformance

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
)

func TestRouteParametersAreDecodedOnce(t *testing.T) {
	eachFramework(t, func(t *testing.T, framework string) {
		s := embeddedSite(t, framework)
		url := s.serve("/o/{id}/{other}", s.tellName, lock("o:{id}"))
		for path, value := range map[string]string{
			"a@b/x": "a@b", "a%40b/x": "a@b", "%34%32/x": "42", "a%20b/x": "a b", "a+b/%78": "a+b", "%7Btag%7D/x": "{tag}", "a:b/x": "a:b",
			"%2534/x": "%34", "%2534/%34": "%34", "%34/%2534": "4", "%25%33%34/x": "%34", "%2525/%78": "%25", "100%25/%78": "100%", "a%0Ab/x": "a\nb",
		} {
			s.answered(s.post(url+"/o/"+path, ""), 200, core.Name("o", value))
		}
		if framework != "gin" { // which answers 404
			s.answered(s.post(url+"/o/a%2Fb/x", ""), 200, "o:a%2Fb")
		}

		wildcard := map[string]string{"mux": "{rest}", "gin": "{rest}", "chi": "{*}", "echo": "{*}", "echo5": "{*}", "fiber": "{*}"}[framework]
		url = s.serve("/f/{rest...}", s.tellName, lock(wildcard))
		s.answered(s.post(url+"/f/a/%62", ""), 200, "a%2Fb")
		s.refused(s.post(url+"/f/", ""), 400, "bad_lock_key")
	})
}

func TestSourcesAndFilters(t *testing.T) {
	const id = "0192d4e1-7c3a-7b52-9f1e-3c5d7e9f1a2b"
	user := httplock.WithVar("user", func(r *http.Request) (string, error) {
		if r.URL.RawQuery == "bad" {
			return "", errors.New("secret")
		}
		return r.URL.RawQuery, nil
	})
	cases := []struct {
		pattern, query, body string
		headers              []string
		want                 string // the name, or after "!" a part of the 400's detail
	}{
		{pattern: "global", want: "global"},
		{pattern: "a b/c:v-{query:n}.x", query: "n=1", want: "a%20b%2Fc:v-1.x"},
		{pattern: "{header:x-tenant}:{query:sku}", query: "sku=a%3Ab+c", headers: []string{"X-Tenant: t%41"}, want: "t%2541:a%3Ab%20c"},
		{pattern: "{header:X-T}", headers: []string{"X-T: a", "X-T: a"}, want: "a"},
		{pattern: "{header:X-T}", headers: []string{"X-T: a", "X-T: b"}, want: `!header "X-T" is given more than once`},
		{pattern: "{header:X-T}", want: "!is missing"},
		{pattern: "{header:X-T}", headers: []string{"X-T: "}, want: "!is empty"},
		{pattern: "{header:X-T}", headers: []string{"X-T: " + strings.Repeat("a", 1025)}, want: "!too long"},
		{pattern: "{header:X-T}", headers: []string{"X-T: " + strings.Repeat("/", 400)}, want: "!too long"},
		{pattern: "{query:n}", query: "n=1&%6e=2", want: "!more than once"},
		{pattern: "{cookie:sid}", headers: []string{"Cookie: a=1; sid=s1"}, want: "s1"},
		{pattern: "{cookie:sid}", headers: []string{"Cookie: sid=%61%20b+c%2525"}, want: "a%2Bb%2Bc%2525"},
		{pattern: "{json:id}", query: "ID=2", body: `{"id":1}`, want: "!form field"},
		{pattern: "{json:id}", query: "ID=2", body: `{"id":1}`, headers: []string{isJSON}, want: "1"},
		{pattern: "{json:id}", body: `{"id":1}`, headers: []string{"Content-Type: application/xml"}, want: "!Content-Type is not JSON"},
		{pattern: "{cookie:sid}", headers: []string{"Cookie: sid=s1; sid=s2"}, want: "!more than once"},
		{pattern: "{var:user}", query: "ann", want: "ann"},
		{pattern: "{var:user}", query: "bad", want: "!is missing or invalid"},
		{pattern: "{var:user}", want: "!is empty"},
		{pattern: "{query:n|int}", query: "n=%2B042", want: "42"},
		{pattern: "{query:n|int}", query: "n=-00", want: "0"},
		{pattern: "{query:n|int}", query: "n=-0123456789012345678901234", want: "-123456789012345678901234"},
		{pattern: "{query:n|int}", query: "n=4.0", want: "!not an integer"},
		{pattern: "{query:n|uuid}", query: "n=" + strings.ToUpper(strings.ReplaceAll(id, "-", "")), want: id},
		{pattern: "{query:n|uuid}", query: "n=x" + id + "x", want: "!not a UUID"},
		{pattern: "{query:n|lower}", query: "n=Ann@X.org", want: "ann@x.org"},
		{pattern: "{query:n|lower}", query: "n=%FF", want: "!not UTF-8"},
		{pattern: "{query:n|lower|hash}", query: "n=HELLO", want: "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824"},
		{pattern: "{json:from.id}", body: `{"x":[{"from":1}],"FROM":{"\u0069d":"\u0041"}}`, want: "A"},
		{pattern: "{json:id}", body: `{"id":12345678901234567890,"id":12345678901234567890}`, want: "12345678901234567890"},
		{pattern: "{json:id}", body: `{"id":1}`, headers: []string{"Content-Type: application/x-www-form-urlencoded"}, want: "1"},
		{pattern: "{json:id}", body: `{"id":1,"x":"&id=2&"}`, headers: []string{"Content-Type: application/x-www-form-urlencoded"}, want: "!form field"},
		{pattern: "{json:id}", body: `{"id":1,"ID":2}`, want: "!more than once"},
		{pattern: "{json:sku}", body: `{"sku":1,"ſKu":2}`, want: "!more than once"},
		{pattern: "{json:a.id}", body: `{"a":{"id":1},"a":{}}`, want: "!more than once"},
		{pattern: "{json:id}", body: `{"id":null}`, want: "!neither"},
		{pattern: "{json:id}", body: `[{"id":1}]`, want: "!is missing"},
		{pattern: "{json:id}", body: `{"id":1}{"id":2}`, want: "!not valid JSON"},
		{pattern: "{json:id}", want: "!not valid JSON"},
		{pattern: "{json:id}", body: `{"id":1,"x":` + strings.Repeat("[", 1<<20) + strings.Repeat("]", 1<<20) + "}", want: "!nested too deeply"},
	}
	eachFramework(t, func(t *testing.T, framework string) {
		s := embeddedSite(t, framework)
		for _, c := range cases {
			url := s.serve("/o", func(w http.ResponseWriter, r *http.Request) {
				echoBody(w, r)
				s.tellName(w, r)
			}, lock(c.pattern, user))
			runs := s.runs.Load()
			got := s.post(url+"/o?"+c.query, c.body, c.headers...)
			if detail, bad := strings.CutPrefix(c.want, "!"); !bad {
				s.answered(got, 200, c.body+c.want)
			} else if p := s.refused(got, 400, "bad_lock_key"); !strings.Contains(p.Detail, detail) || s.runs.Load() != runs {
				t.Errorf("%s: got %q, want %q and no run", c.pattern, p.Detail, detail)
			}
		}
		equal(s, len(s.keys()), 0)
	})
}

func TestBodyOverTheCap(t *testing.T) {
	eachFramework(t, func(t *testing.T, framework string) {
		s := embeddedSite(t, framework)
		const body = `{"id":123}`
		for _, kind := range []func(string, ...httplock.Option) layer{lock, idempotent} {
			url := s.serve("/o", echoBody, kind("{json:id}", httplock.WithMaxBody(int64(len(body))))) + "/o"
			s.refused(s.post(url, body+" ", key), 413, "body_too_large")
			chunked := s.request(bg, url, "", key)
			chunked.Body, chunked.ContentLength = io.NopCloser(strings.NewReader(body+" ")), -1
			s.refused(s.do(chunked), 413, "body_too_large")
			equal(s, len(s.keys()), 0)
			s.answered(s.post(url, body, key), 200, body)
		}
	})
}

func TestMisconfiguredRouteGets500(t *testing.T) {
	eachFramework(t, func(t *testing.T, framework string) {
		s := embeddedSite(t, framework)
		s.refused(s.post(s.serve("/o/{id}", done, lock("o:{order}"))+"/o/1", ""), 500, "misconfigured")
		s.logged("correct the pattern")
		s.refused(s.post(s.serve("/o/{id}", done, lock("o:{var:user}"))+"/o/1", ""), 500, "misconfigured")
		s.logged("add httplock.WithVar")
		around := httplock.Lock(s.locker, "o:{id}")(s.router("/o/{id}", done))
		s.refused(s.post(s.listen(around)+"/o/1", ""), 500, "misconfigured")
		s.logged("not around the mux")
		equal(s, s.runs.Load(), 0)
	})
}

func TestMisusePanicsAtSetUp(t *testing.T) {
	cases := map[string]layer{
		"it is empty": lock(""), "is not closed": lock("a:{id"), "closes nothing": lock("a}"), `need a ":"`: lock("{a}-{b}"),
		"a name is empty": lock("{json:a..b}"), `unknown source "xml"`: lock("{xml:a}"), `unknown filter "upper"`: lock("{a|upper}"),
		"over 1,024 bytes": lock(strings.Repeat("a", 1025)), "1 to 1,000 names": {}, "an option is nil": lock("a", nil),
		"WithTTL is under 1 ms": lock("a", httplock.WithTTL(0)), "WithLimit is under 1": lock("a", httplock.WithLimit(0)),
		"contradict":                   lock("a", httplock.WithShared(), httplock.WithLimit(2)),
		"WithWait has an invalid":      lock("a", httplock.WithWait(-1)),
		"WithRerun does not apply":     lock("a", httplock.WithRerun()),
		"WithKeyHeader does not apply": once("a", httplock.WithKeyHeader("X")),
		"WithShared does not apply":    once("a", httplock.WithShared()),
		"with WithFingerprint":         idempotent("a", httplock.WithUnorderedFields(), httplock.WithFingerprint(func(*http.Request, []byte) ([]byte, error) { return nil, nil })),
		"WithMaxHold does not apply":   idempotent("a", httplock.WithMaxHold(time.Second)),
		"WithRetention is under 1 ms":  idempotent("a", httplock.WithRetention(0)),
		"another framework": lock("a",
			ginlock.WithRefusal(func(*gin.Context, *httplock.Problem) {}),
			echolock.WithRefusal(func(echo.Context, *httplock.Problem) error { return nil })),
	}
	eachFramework(t, func(t *testing.T, framework string) {
		s := embeddedSite(t, framework)
		check := func(want string, l *core.Locker, y layer) {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got panic %q, want %q", got, want)
				}
			}()
			frameworks[framework](l, "/", http.NotFoundHandler(), y)
		}
		for want, y := range cases {
			check(want, s.locker, y)
		}
		check("the Locker is nil", nil, lock("a"))
	})
}
