package conformance

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/httplock"
)

const isFormData = "Content-Type: multipart/form-data; boundary=b"

// formData makes a multipart body of fields that are "name=value".
func formData(fields ...string) (body string) {
	for _, field := range fields {
		name, value, _ := strings.Cut(field, "=")
		body += "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value + "\r\n"
	}
	return body + "--b--\r\n"
}

func gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	w.Comment = "&id=planted&"
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}

// tellNames answers with the body that it read, and the names that are locked.
func (s *site) tellNames(w http.ResponseWriter, r *http.Request) {
	echoBody(w, r)
	_, _ = io.WriteString(w, strings.Join(slices.Sorted(strings.FieldsSeq(s.held())), " "))
}

func cart(skus int) string {
	items := make([]string, skus)
	for i := range items {
		items[i] = fmt.Sprintf(`{"sku":%d}`, i)
	}
	return `{"items":[` + strings.Join(items, ",") + `]}`
}

// Each case is sent to all routers, and must give the same names, or the same refusal.
func TestOneRequestGivesTheSameNamesInEveryRouter(t *testing.T) {
	const isGzip = "Content-Encoding: gzip"
	id, skus := lock("{form:id}"), lockAll([]string{"{json:items.*.sku|lower}"})
	json, form, parts := []string{isJSON}, []string{isForm}, []string{isFormData}
	cases := []struct {
		layer       layer
		query, body string
		headers     []string
		want        string // the names, or after "!" a part of the 400's detail
	}{
		{id, "", "id=a+b", form, "a%20b"},
		{id, "id=a%20b", "x=%&%69d=a%20b&ID=a+b", []string{isForm + "; charset=UTF-8"}, "a%20b"},
		{id, "", formData("x=1", "id=a b", "id=a b"), parts, "a%20b"},
		{id, "", strings.Replace(formData("id=a=20b"), "\r\n\r\n", "\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n", 1), parts, "a%20b"},
		{id, "", "id=1", []string{isForm, isGzip}, "1"}, // as after middleware that decompresses
		{lock("{form:order[id]}"), "", "order%5Bid%5D=7", form, "7"},
		{id, "id=2", "id=1", form, `!form field "id" has another value in the query`},
		{id, "id=2", formData("id=1"), parts, "!another value in the query"},
		{id, strings.Repeat("x&", 10_000), "id=1", form, "!over 10,000 fields"},
		{id, "id=1", "x=1", form, "!is missing"},
		{id, "", "ID=1", form, "!is missing"},
		{id, "", "id=", form, "!is empty"},
		{id, "", "id=1&id=2", form, "!more than once"},
		{id, "", "id=1&ID=2", form, "!more than once"},
		{id, "", "id=1&id[]=2", form, "!more than once"},
		{id, "", formData("id=1", "id=2"), parts, "!more than once"},
		{id, "", "id=2;x&id=1", form, "!parsers disagree"},
		{id, "", "id=2%&id=1", form, "!parsers disagree"},
		{id, "", strings.Replace(formData("id=1"), `"id"`, `"id"; filename="f"`, 1), parts, "!is a file"},
		{id, "", strings.TrimSuffix(formData("id=1"), "\r\n--b--\r\n"), parts, "!malformed"},
		{id, "", formData(slices.Repeat([]string{"id=1"}, 1001)...), parts, "!over 1,000 parts"},
		{id, "", `{"id":1}`, json, "!not that of a form"},
		{id, "", gzipped("id=1"), []string{isForm, isGzip}, "!still compressed"},
		{id, "", gzipped(formData("id=1")), []string{isFormData, isGzip}, "!still compressed"},

		{id, "", "id=1" + strings.Repeat("&x", 10_000), form, "!over 10,000 fields"},
		{id, "", formData("id=1", strings.Repeat("n", 5000)+"=1"), parts, "!malformed"},
		{lock("{form:o[id]}"), "", "o[id]=1&o[id][x]=2", form, "!more than once"}, // for Gin's PostFormMap

		{lock("{query:id}"), "id=1" + strings.Repeat("&x", 10_000), "", nil, "!over 10,000 fields"},
		{lock("{query:id}"), "id=2;x&id=1", "", nil, "!parsers disagree"},
		{lock("{query:o[id]}"), "o[id]=1&o[id][x]=2", "", nil, "!more than once"}, // for Gin's QueryMap
		{lock("{cookie:id}"), "", "", []string{"Cookie: id=é; id=1"}, "!more than once"},

		{lock("{json:id}"), "", "\uFEFF" + `{"id":1}`, json, "1"},
		{lock("{json:id}"), "", `{"id":1}`, []string{isJSON, isGzip}, "1"},
		{lock("{json:id}"), "", gzipped(`{"id":1}`), []string{isJSON, isGzip}, "!still compressed"},
		{lock("{json:id}"), "", `{"id":1,"x":"` + strings.Repeat("&", 10_000) + `"}`, nil, "1"},
		{lock("{json:id}"), "", `{"id":1,"x":"<a><ID>2</ID></a>"}`, []string{"Content-Type: application/xml+json"}, "!not JSON"},
		{lock("{json:id}"), "id=2", `{"id":1}`, []string{isForm + "+json"}, "!not JSON"},
		{lock("{json:entry.1.id}"), "", `{"entry":[{"id":1},{"id":2}]}`, json, "2"},
		{lock("{json:0}"), "", `["a"]`, json, "a"},
		{lock("{json:a.0}:{json:a.*}"), "", `{"a":{"0":"x","*":"y"}}`, json, "x:y"},
		{lock("{json:a.2}"), "", `{"a":[1,2]}`, json, "!is missing"},
		{lock("{json:a.0}"), "", `{"a":[1],"a":[2]}`, json, "!more than once"},
		{lock("{json:a.*}"), "", `{"a":[1]}`, json, "!only LockAll"},

		{skus, "", `{"items":[{"sku":"B"},{"SKU":"a"},{"sku":"b"}]}`, json, "a b"},
		{skus, "", `{"items":[{"sku":"a"}],"items":[{"sku":"a"}]}`, form, "a"},
		{skus, "", `{"items":{"*":{"sku":"a"},"x":{"sku":"b"}}}`, json, "a"},
		{lockAll([]string{"cart:{query:c}", "{json:i.*.w}:{json:i.*.s}"}), "c=1", `{"i":[{"w":1,"s":2},{"w":3,"s":4}]}`, json, "1:2 3:4 cart:1"},
		{lockAll([]string{"{json:o.*.w}:{json:o.*.s.*}"}), "", `{"o":[{"w":1,"s":[2,3]},{"w":4,"s":[5]}]}`, json, "1:2 1:3 4:5"},
		{lockAll([]string{"{json:a.*}:{json:b.*}"}), "", `{"a":[1,2],"b":[3,4]}`, json, "1:3 1:4 2:3 2:4"},
		{skus, "", `{"items":[{"sku":"a"},{"qty":1}]}`, json, "!is missing"},
		{skus, "", `{"items":[{"sku":"a"},{"sku":""}]}`, json, "!is empty"},
		{skus, "", `{"items":[]}`, json, "!empty array"},
		{skus, "", `{"items":[{"sku":"a"}],"Items":[{"sku":"a"},{"sku":"b"}]}`, json, "!more than once"},
		{skus, "", `{"items":[{"sku":"a"}],"x":"&items[0][sku]=b&"}`, form, "!form field"},
		{skus, "", cart(1001), json, "!over 1,000"},
		{lockAll([]string{"x", "{json:items.*.sku}"}), "", cart(1000), json, "!over 1,000"},
		{lockAll([]string{"{json:items.*.sku}:{json:b.*}"}), "", `{"b":[1,2],` + cart(501)[1:], json, "!over 1,000"},
	}
	eachReal(t, func(s *site) {
		for i, c := range cases {
			runs := s.runs.Load()
			got := s.post(s.serve("/o", s.tellNames, c.layer)+"/o?"+c.query, c.body, c.headers...)
			s.ok(got.err)
			detail, bad := strings.CutPrefix(c.want, "!")
			if !bad && got.body != c.body+c.want || bad && (!strings.Contains(s.refused(got, 400, "bad_lock_key").Detail, detail) || s.runs.Load() != runs) {
				s.Errorf("case %d, %v: got %.300q, want %q", i, c.layer.patterns, got.body, c.want)
			}
		}
	})
}

func TestCartsThatShareAnItemExcludeEachOther(t *testing.T) {
	eachReal(t, func(s *site) {
		d, y := s.door(), lockAll([]string{"sku:{json:items.*.sku}"})
		first := s.start(bg, s.serve("/c", d.handle, y)+"/c", `{"items":[{"sku":"a"},{"sku":"b"}]}`, isJSON)
		<-d.entered
		url := s.serve("/c", done, y) + "/c"
		s.refused(s.post(url, `{"items":[{"sku":"A"},{"sku":"b"}]}`, isJSON), 409, "lock_held")
		s.answered(s.post(url, `{"items":[{"sku":"A"},{"sku":"c"}]}`, isJSON), 200, "done")
		d.open()
		s.answered(<-first, 200, "done")
	})
}

func TestCartOfAThousandItems(t *testing.T) {
	s := realSite(t, "mux")
	got := s.post(s.serve("/c", s.tellName, lockAll([]string{"{json:items.*.sku}"}))+"/c", cart(1000), isJSON)
	equal(t, len(strings.Fields(got.body)), 1000)
}

func TestFormThatHandlersDoNotParseNamesNothing(t *testing.T) {
	eachReal(t, func(s *site) {
		r := s.request(bg, s.serve("/p", done, lock("{form:id}"))+"/p", "id=1", isForm)
		r.Method = http.MethodDelete
		equal(s, strings.Contains(s.refused(s.do(r), 400, "bad_lock_key").Detail, "POST, PUT or PATCH"), true)
	})
}

func TestFormWhoseMethodWasOverridden(t *testing.T) {
	s := realSite(t, "mux")
	guarded := httplock.Lock(s.locker, "{form:id}")(http.HandlerFunc(s.tellName))
	url := s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Method = r.FormValue("_method")
		guarded.ServeHTTP(w, r)
	}))
	s.answered(s.post(url, "_method=DELETE&id=7", isForm), 200, "7")
}

func TestFormFieldOfABodyThatWasReadEarlier(t *testing.T) {
	s := realSite(t, "mux")
	after := func(read func(*http.Request)) string {
		guarded := httplock.Lock(s.locker, "{form:id}")(http.HandlerFunc(s.tellName))
		return s.listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			read(r)
			guarded.ServeHTTP(w, r)
		}))
	}
	parsed := after(func(r *http.Request) { r.FormValue("signature") })
	s.answered(s.post(parsed, "id=1", isForm), 200, "1")
	s.answered(s.post(parsed, formData("id=1"), isFormData), 200, "1")
	for _, body := range []string{"id=1&id=2", "id=1%"} {
		s.refused(s.post(parsed, body, isForm), 400, "bad_lock_key")
	}
	s.refused(s.post(parsed, strings.Replace(formData("id=1"), `"id"`, `"id"; filename="f"`, 1), isFormData), 400, "bad_lock_key")
	s.refused(s.post(after(func(r *http.Request) { _, _ = io.CopyN(io.Discard, r.Body, 5) }), "id=1&id=2", isForm), 500, "misconfigured")
}
