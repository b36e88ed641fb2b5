package fingerprint

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"
)

type sample struct{ name, query, contentType, body string }

func (s sample) request() (*http.Request, []byte) {
	r := request(s.contentType)
	r.URL.RawQuery = s.query
	return r, []byte(s.body)
}

const isFormData = "multipart/form-data; boundary=b"

func formData(parts ...string) string {
	return "--b\r\n" + strings.Join(parts, "\r\n--b\r\n") + "\r\n--b--\r\n"
}

func named(name, value string) string {
	return "Content-Disposition: form-data; name=" + name + "\r\n\r\n" + value
}

func version1Samples() []sample {
	many := strings.Repeat
	header := func(lines string) string { return formData(lines + "\r\n" + named("a", "hi")) }
	samples := []sample{
		{"nothing", "", "", ""},
		{"query", "b=x+y&a=2&a=%31", "", ""},
		{"query-without-fields", "&&", "", ""},
		{"query-with-semicolon", "b=1;a=2", "", ""},
		{"query-with-bad-escape", "b=%&a=2", "", ""},
		{"query-with-hash", "#00", "", ""},
		{"form", "z=1&y", isForm, "b=x+y&a=2&&a=%31&=&c"},
		{"form-empty", "", isForm, ""},
		{"form-with-charset", "", isForm + "; charset=UTF-8", "b=1&a=2"},
		{"form-with-bad-escape", "", isForm, "b=%4&a=2"},
		{"form-that-is-json", "", isForm, `{"b":"x+y", "a":1}`},
		{"json", "", isJSON, ` {"b":[true,null,"\u00e9\ud800"],"A":{"k":"` + many("v", 70) + `"}}`},
		{"json-numbers", "", isJSON, "[0,-0,19.0,1.9e1,1E+3,1e999999999999999999999,1" + many("0", 50) + "]"},
		{"json-repeated", "", isJSON, `{"a":1, "a":1}`},
		{"json-cases", "", isJSON, `[{"sku":"a", "SKU":"A"}]`},
		{"json-invalid", "", isJSON, `{"a":01}`},
		{"json-bom", "", isJSON, "\uFEFF{}"},
		{"json-deepest", "", isJSON, many("[", 10000) + many("]", 10000)},
		{"json-too-deep", "", isJSON, many("[", 10001) + many("]", 10001)},
		{"no-boundary", "", "multipart/form-data", "--\r\n\r\n\r\n----"},
		{"mixed", "", isMultipart, formData(named("z", "1"), named("a", "2"))},
	}
	for _, c := range [][2]string{
		{"parts", formData(named("z", "1"), named(`"a"; filename="f"`, "2"), named("a", ""))},
		{"no-parts", "--b--"},
		{"empty-part", "--b\r\n\r\n--b--"},
		{"unnamed-part", formData(named("a", "1"), "\r\n2")},
		{"bare-newlines", strings.ReplaceAll(formData(named("z", "1"), named("a", "2")), "\r", "")},
		{"mixed-newlines", "--b\r\n" + named("a", "1") + "\n--b--\n"},
		{"preamble-and-epilogue", "before\r\n--b \t\r\n" + named("a", "1") + "\r\n--b-- \r\nafter"},
		{"long-preamble-line", many("x", 4096) + "\r\n" + formData(named("a", "1"))},
		{"folded-preamble", many(" \xff\x00\r\n", 40_000) + formData(named("a", "1"))},
		{"near-boundaries", formData(named("a", "--bb\r\n--b-\r\n--bx"))},
		{"quoted-printable", formData("Content-Transfer-Encoding: quoted-printable\r\n" + named("a", "=41"))},
		{"unclosed", "--b\r\n" + named("a", "1")},
		{"cut-in-content", "--b\r\n" + named("a", "x--b--")},
		{"cut-in-header", "--b\r\nA: --b--"},
		{"cut-in-long-header-at-buffer-end", "--b\r\n--b--" + many("\xff", 50*4096-5)},
		{"cut-in-long-header", "--b\r\n--b--" + many("\xff", 50*4096)},
		{"folded-header", header("x-y:  1 \r\n\tmore\r\nX-Y:2\r\na b: 3")},
		{"header-starts-with-space", header(" A: 1")},
		{"header-without-colon", header("A")},
		{"header-without-name", header(": 1")},
		{"header-with-control", header("A: \x00")},
		{"long-header", header("A: " + many("\xff", 200_000))},
		{"long-folded-header", header("A:" + many(" \xff\r\n", 50_000) + "B: 1")},
		{"long-header-with-control", header("A: " + many("\xff", 200_000) + "\x7f")},
		{"most-headers", header(many("a:\r\n", 9998) + "a:")},
		{"too-many-headers", header(many("a:\r\n", 9999) + "a:")},
		{"most-parts", many("--b\r\n"+named("z", "1")+"\r\n", 999) + formData(named("a", "2"))},
		{"too-many-parts", many("--b\r\n"+named("z", "1")+"\r\n", 1000) + formData(named("a", "2"))},
		{"longest-disposition", formData(named(many("n", 4080), "1"))},
		{"too-long-disposition", formData(named(many("n", 4081), "1"))},
	} {
		samples = append(samples, sample{c[0], "", isFormData, c[1]})
	}
	return samples
}

// Records in Redis hold these digests, ordered and unordered. The file must not change.
func TestVersion1IsFrozen(t *testing.T) {
	frozen, err := os.ReadFile("testdata/version1.txt")
	if err != nil {
		t.Fatal(err)
	}
	for _, s := range version1Samples() {
		digests := Earlier(s.request())
		line := fmt.Sprintf("%x %x %s\n", digests[0], digests[1], s.name)
		if !strings.Contains(string(frozen), line) {
			t.Errorf("got %s", line)
		}
	}
}

func TestRaisingGosLimitsChangesNoDigest(t *testing.T) {
	t.Setenv("GODEBUG", "multipartmaxheaders=20000,multipartmaxparts=20000")
	TestVersion1IsFrozen(t)
}
