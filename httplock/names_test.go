package httplock_test

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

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
		{pattern: "{json:id}", query: "ID=2", body: `{"id":1}`, headers: []string{rig.IsJSON}, want: "1"},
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
	s := rig.Real(t)
	for _, c := range cases {
		s.Names(rig.Lock(c.pattern, user), c.query, c.body, c.headers, c.want)
	}
	rig.Equal(s, len(s.Keys()), 0)
}

func cart(skus int) string {
	items := make([]string, skus)
	for i := range items {
		items[i] = fmt.Sprintf(`{"sku":%d}`, i)
	}
	return `{"items":[` + strings.Join(items, ",") + `]}`
}

func TestFieldsAndMembersOfABody(t *testing.T) {
	id, skus := rig.Lock("{form:id}"), rig.LockAll([]string{"{json:items.*.sku|lower}"})
	json, form, parts := []string{rig.IsJSON}, []string{rig.IsForm}, []string{rig.IsFormData}
	cases := []struct {
		layer       rig.Layer
		query, body string
		headers     []string
		want        string // the names, or after "!" a part of the 400's detail
	}{
		{id, "", "id=a+b", form, "a%20b"},
		{id, "id=a%20b", "x=%&%69d=a%20b&ID=a+b", []string{rig.IsForm + "; charset=UTF-8"}, "a%20b"},
		{id, "", rig.FormData("x=1", "id=a b", "id=a b"), parts, "a%20b"},
		{id, "", strings.Replace(rig.FormData("id=a=20b"), "\r\n\r\n", "\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n", 1), parts, "a%20b"},
		{id, "", "id=1", []string{rig.IsForm, rig.IsGzip}, "1"}, // as after middleware that decompresses
		{rig.Lock("{form:order[id]}"), "", "order%5Bid%5D=7", form, "7"},
		{id, "id=2", "id=1", form, `!form field "id" has another value in the query`},
		{id, "id=2", rig.FormData("id=1"), parts, "!another value in the query"},
		{id, strings.Repeat("x&", 10_000), "id=1", form, "!over 10,000 fields"},
		{id, "id=1", "x=1", form, "!is missing"},
		{id, "", "ID=1", form, "!is missing"},
		{id, "", "id=", form, "!is empty"},
		{id, "", "id=1&id=2", form, "!more than once"},
		{id, "", "id=1&ID=2", form, "!more than once"},
		{id, "", "id=1&id[]=2", form, "!more than once"},
		{id, "", rig.FormData("id=1", "id=2"), parts, "!more than once"},
		{id, "", "id=2;x&id=1", form, "!parsers disagree"},
		{id, "", "id=2%&id=1", form, "!parsers disagree"},
		{id, "", strings.Replace(rig.FormData("id=1"), `"id"`, `"id"; filename="f"`, 1), parts, "!is a file"},
		{id, "", strings.TrimSuffix(rig.FormData("id=1"), "\r\n--b--\r\n"), parts, "!malformed"},
		{id, "", rig.FormData(slices.Repeat([]string{"id=1"}, 1001)...), parts, "!over 1,000 parts"},
		{id, "", `{"id":1}`, json, "!not that of a form"},
		{id, "", rig.Gzipped("id=1"), []string{rig.IsForm, rig.IsGzip}, "!still compressed"},
		{id, "", rig.Gzipped(rig.FormData("id=1")), []string{rig.IsFormData, rig.IsGzip}, "!still compressed"},

		{id, "", "id=1" + strings.Repeat("&x", 10_000), form, "!over 10,000 fields"},
		{id, "", rig.FormData("id=1", strings.Repeat("n", 5000)+"=1"), parts, "!malformed"},
		{rig.Lock("{form:o[id]}"), "", "o[id]=1&o[id][x]=2", form, "!more than once"}, // for Gin's PostFormMap

		{rig.Lock("{query:id}"), "id=1" + strings.Repeat("&x", 10_000), "", nil, "!over 10,000 fields"},
		{rig.Lock("{query:id}"), "id=2;x&id=1", "", nil, "!parsers disagree"},
		{rig.Lock("{query:o[id]}"), "o[id]=1&o[id][x]=2", "", nil, "!more than once"}, // for Gin's QueryMap
		{rig.Lock("{cookie:id}"), "", "", []string{"Cookie: id=é; id=1"}, "!more than once"},

		{rig.Lock("{json:id}"), "", "\uFEFF" + `{"id":1}`, json, "1"},
		{rig.Lock("{json:id}"), "", `{"id":1}`, []string{rig.IsJSON, rig.IsGzip}, "1"},
		{rig.Lock("{json:id}"), "", rig.Gzipped(`{"id":1}`), []string{rig.IsJSON, rig.IsGzip}, "!still compressed"},
		{rig.Lock("{json:id}"), "", `{"id":1,"x":"` + strings.Repeat("&", 10_000) + `"}`, nil, "1"},
		{rig.Lock("{json:id}"), "", `{"id":1,"x":"<a><ID>2</ID></a>"}`, []string{"Content-Type: application/xml+json"}, "!not JSON"},
		{rig.Lock("{json:id}"), "id=2", `{"id":1}`, []string{rig.IsForm + "+json"}, "!not JSON"},
		{rig.Lock("{json:entry.1.id}"), "", `{"entry":[{"id":1},{"id":2}]}`, json, "2"},
		{rig.Lock("{json:0}"), "", `["a"]`, json, "a"},
		{rig.Lock("{json:a.0}:{json:a.*}"), "", `{"a":{"0":"x","*":"y"}}`, json, "x:y"},
		{rig.Lock("{json:a.2}"), "", `{"a":[1,2]}`, json, "!is missing"},
		{rig.Lock("{json:a.0}"), "", `{"a":[1],"a":[2]}`, json, "!more than once"},
		{rig.Lock("{json:a.*}"), "", `{"a":[1]}`, json, "!only LockAll"},

		{skus, "", `{"items":[{"sku":"B"},{"SKU":"a"},{"sku":"b"}]}`, json, "a b"},
		{skus, "", `{"items":[{"sku":"a"}],"items":[{"sku":"a"}]}`, form, "a"},
		{skus, "", `{"items":{"*":{"sku":"a"},"x":{"sku":"b"}}}`, json, "a"},
		{rig.LockAll([]string{"cart:{query:c}", "{json:i.*.w}:{json:i.*.s}"}), "c=1", `{"i":[{"w":1,"s":2},{"w":3,"s":4}]}`, json, "1:2 3:4 cart:1"},
		{rig.LockAll([]string{"{json:o.*.w}:{json:o.*.s.*}"}), "", `{"o":[{"w":1,"s":[2,3]},{"w":4,"s":[5]}]}`, json, "1:2 1:3 4:5"},
		{rig.LockAll([]string{"{json:a.*}:{json:b.*}"}), "", `{"a":[1,2],"b":[3,4]}`, json, "1:3 1:4 2:3 2:4"},
		{skus, "", `{"items":[{"sku":"a"},{"qty":1}]}`, json, "!is missing"},
		{skus, "", `{"items":[{"sku":"a"},{"sku":""}]}`, json, "!is empty"},
		{skus, "", `{"items":[]}`, json, "!empty array"},
		{skus, "", `{"items":[{"sku":"a"}],"Items":[{"sku":"a"},{"sku":"b"}]}`, json, "!more than once"},
		{skus, "", `{"items":[{"sku":"a"}],"x":"&items[0][sku]=b&"}`, form, "!form field"},
		{skus, "", cart(1001), json, "!over 1,000"},
		{rig.LockAll([]string{"x", "{json:items.*.sku}"}), "", cart(1000), json, "!over 1,000"},
		{rig.LockAll([]string{"{json:items.*.sku}:{json:b.*}"}), "", `{"b":[1,2],` + cart(501)[1:], json, "!over 1,000"},
	}
	s := rig.Real(t)
	for _, c := range cases {
		s.Names(c.layer, c.query, c.body, c.headers, c.want)
	}
}

func TestCartsThatShareAnItemExcludeEachOther(t *testing.T) {
	s := rig.Real(t)
	d, y := s.Door(), rig.LockAll([]string{"sku:{json:items.*.sku}"})
	first := s.Start(bg, s.Serve("/c", d.Handle, y)+"/c", `{"items":[{"sku":"a"},{"sku":"b"}]}`, rig.IsJSON)
	<-d.Entered
	url := s.Serve("/c", rig.Done, y) + "/c"
	s.Refused(s.Post(url, `{"items":[{"sku":"A"},{"sku":"b"}]}`, rig.IsJSON), 409, "lock_held")
	s.Answered(s.Post(url, `{"items":[{"sku":"A"},{"sku":"c"}]}`, rig.IsJSON), 200, "done")
	d.Open()
	s.Answered(<-first, 200, "done")
}

func TestCartOfAThousandItems(t *testing.T) {
	s := rig.Real(t)
	got := s.Post(s.Serve("/c", s.TellName, rig.LockAll([]string{"{json:items.*.sku}"}))+"/c", cart(1000), rig.IsJSON)
	rig.Equal(t, len(strings.Fields(got.Text)), 1000)
}

func TestFormThatHandlersDoNotParseNamesNothing(t *testing.T) {
	s := rig.Real(t)
	r := s.Request(bg, s.Serve("/p", rig.Done, rig.Lock("{form:id}"))+"/p", "id=1", rig.IsForm)
	r.Method = http.MethodDelete
	rig.Equal(s, strings.Contains(s.Refused(s.Do(r), 400, "bad_lock_key").Detail, "POST, PUT or PATCH"), true)
}

func TestKeyInAnotherEncodingIsRefused(t *testing.T) {
	s := rig.Real(t)
	for _, y := range []rig.Layer{rig.Once("hook:{json:id}"), rig.Idempotent("user:{json:id}")} {
		url := s.Serve("/p", rig.Done, y) + "/p"
		for _, id := range []string{"M\xfcller", "M\xf6ller", `M\ud800ller`} {
			rig.Equal(s, strings.Contains(s.Refused(s.Post(url, `{"id":"`+id+`"}`, rig.IsJSON, rig.Key), 400, "bad_lock_key").Detail, "UTF-8"), true)
		}
		s.Answered(s.Post(url, `{"id":"Müller","note":"`+"\xfc"+`"}`, rig.IsJSON, rig.Key), 200, "done")
	}
	// encoding/json gives the handler one id for both, so they need the one lock.
	s.Answered(s.Post(s.Serve("/p", s.TellName, rig.Lock("{json:id}"))+"/p", "{\"id\":\"\xfc\"}", rig.IsJSON), 200, "%EF%BF%BD")
}

func TestJSONThatIsSentAsTextIsNoForm(t *testing.T) {
	const sns = `{"TopicArn":"orders","SubscribeURL":"https://sns.example/?Action=Confirm&TopicArn=orders&Token=1"}`
	s := rig.Real(t)
	url := s.Serve("/hook", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, httplock.Key(r.Context())+r.FormValue("TopicArn"))
	}, rig.Once("sns:{json:TopicArn}")) + "/hook"
	s.Answered(s.Post(url, sns, "Content-Type: text/plain; charset=UTF-8"), 200, "sns:orders")
	s.Replayed(s.Post(url, sns), 200, "sns:orders")
	s.Refused(s.Post(url, sns, rig.IsForm), 400, "bad_lock_key")
	s.Refused(s.Post(url+"?TopicArn=other", sns, "Content-Type: text/plain"), 400, "bad_lock_key")
}
