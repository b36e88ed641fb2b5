package fingerprint

import (
	"bytes"
	"encoding/hex"
	"math/rand/v2"
	"mime/multipart"
	"net/url"
	"slices"
	"strings"
	"testing"
)

func inQuery(query string) sample   { return sample{query: query} }
func inForm(body string) sample     { return sample{contentType: isForm, body: body} }
func inJSON(body string) sample     { return sample{contentType: isJSON, body: body} }
func inParts(part ...string) sample { return sample{contentType: isFormData, body: formData(part...)} }

func each(in func(string) sample, texts ...string) (samples []sample) {
	for _, text := range texts {
		samples = append(samples, in(text))
	}
	return samples
}

// meanings returns a row for each meaning, with requests that have it.
func meanings() [][]sample {
	file := func(parameters, mediaType string) sample {
		return inParts("Content-Type: " + mediaType + "\r\n" + named("f"+parameters, "hi"))
	}
	sum, _ := fields([]byte("amount=5&note=hi"))
	long := `"` + strings.Repeat("v", 70) + `"`
	rows := [][]sample{
		{{}, inQuery("&"), inForm(""), inForm("&&")},
		each(inQuery, "amount=5&note=hi", "note=hi&amount=5", "&n%6Fte=h%69&&amount=5&"),
		each(inQuery, "#"+hex.EncodeToString(sum)), // net/http leaves a "#" in the query
		each(inQuery, "a=1&a=2&b", "a=1&b=&a=2"),
		each(inForm, "amount=5&note=hi", "note=hi&amount=5"),
		each(inForm, "a=b+c", "a=b%20c"),
		{
			inParts(named("a", "1"), named("b", "2"), named("a", "3")),
			inParts(named(`"b"`, "2"), named(`"a"`, "1"), "content-disposition:Form-Data;NAME=a\r\n\r\n3"),
		},
		{inParts(named("a", "3"), named("b", "2"), named("a", "1"))},
		{file("; filename=x", "text/csv; charset=utf-8"), file(`;filename="x"`, `Text/CSV;charset="utf-8"`)},
		{file("; filename=y", "text/csv; charset=utf-8")},
		{file("; filename=x", "text/csv")},
		{file("; filename=x", "text/csv; charset")},
		{file(`; filename=""`, "text/csv")},
		{file("", "text/csv")},
		{file("; filename*=iso-8859-1''x", "text/csv")},
		{file("; filename*=iso-8859-1''y", "text/csv")},
		{{contentType: isMultipart, body: formData(named("a", "1"), named("b", "2"))}},
		{{contentType: isMultipart, body: formData(named("b", "2"), named("a", "1"))}},
		each(inJSON, `{"tax":19.0}`, `{"tax":19}`, `{"tax":1.9e1}`, `{"tax":190e-1}`, `{"tax":19.`+strings.Repeat("0", 100)+`}`),
		each(inJSON, "1000", "1e3", "1E+03", "0.001e6"),
		each(inJSON, "0", "-0", "-0.0", "0e999999999999999999999"),
		each(inJSON, "0.5", "0.50", "5e-1"),
		each(inJSON, "100000000000000000000", "1e20", "100000000000000000000.0"),
		each(inJSON, "1e999999999999999999999", "10e999999999999999999998", "0.1e1000000000000000000000"),
		each(inJSON, "9007199254740993", "9007199254740993.0"),
		each(inJSON, `{"sku": "a", "SKU": "A", "n": 1.0}`, `{"n":1,"sku":"a","SKU":"A"}`, `{"sku":"a","n":1,"\u0053KU":"A"}`),
		each(inJSON, `{"a":1,"a":2}`, `{ "a":1.0, "a":2 }`),
		each(inJSON, `{"b":`+long+`,"a":1e20,"B":0}`, `{"a":100000000000000000000,"b":`+long+`,"B":0}`),
	}
	for _, s := range slices.Concat(
		each(inQuery, "a=2&a=1&b", "a=1&a=2", "a=1;b=2", "b=2;a=1", "a=%&b", "b&a=%"),
		each(inForm, "a=b%2Bc", "A=b+c", "a=%&b", "b&a=%", `"a+b"`, `"a b"`),
		each(inJSON, `{"tax":"19"}`, "-1000", "0.05", "9007199254740992", "1e999999999999999999998", "1e-999999999999999999999",
			`{"SKU":"A","sku":"a","n":1}`, `{"a":2,"a":1}`, `{"a":2}`, `{"a":2,"a":2}`, `{"B":0,"a":1e20,"b":`+long+`}`, "[1.0,", "[1,"),
	) {
		rows = append(rows, []sample{s})
	}
	return rows
}

func TestADigestStandsForOneMeaning(t *testing.T) {
	rows := meanings()
	for i, row := range rows {
		digest := Of(row[0].request())
		for j, others := range rows {
			for _, other := range others {
				if same := bytes.Equal(digest, Of(other.request())); same != (i == j) {
					t.Errorf("%q and %q: one digest is %t", row[0], other, same)
				}
				if i != j && slices.ContainsFunc(Earlier(other.request()), func(d []byte) bool { return bytes.Equal(d, digest) }) {
					t.Errorf("%q has a digest that version 1 gives to %q", row[0], other)
				}
			}
		}
	}
}

func TestPlainRequestsKeepTheirDigest(t *testing.T) {
	for _, s := range append(
		each(inJSON, `{"b":[0,-7,1000,null],"a":"1.0"}`, "1"+strings.Repeat("0", 21), "-1"+strings.Repeat("0", 5000), "{"),
		sample{}, inForm(""), sample{contentType: "text/plain", body: "b=1&a=2"},
		sample{contentType: isMultipart, body: formData(named(`"z"`, "1"), named("a", "2"))},
	) {
		if !bytes.Equal(Of(s.request()), Earlier(s.request())[0]) {
			t.Errorf("%.100q has another digest than in version 1", s)
		}
	}
}

// Two forms have one digest exactly when they are one url.Values, however they are sent.
func TestGeneratedForms(t *testing.T) {
	random := rand.New(rand.NewPCG(7, 8))
	texts := []string{"a", "A", "é", `a"b`}
	digests, forms := map[string]string{}, map[string]string{}
	for range 3000 {
		var body bytes.Buffer
		var pairs []string
		values, writer := url.Values{}, multipart.NewWriter(&body)
		for range 1 + random.IntN(4) {
			name, value := texts[random.IntN(4)], texts[random.IntN(2)]
			values.Add(name, value)
			pairs = append(pairs, url.QueryEscape(name)+"="+value)
			_ = writer.WriteField(name, value)
		}
		writer.Close()
		encoded := strings.Join(pairs, "&")
		for way, s := range map[string]sample{"query ": inQuery(encoded), "form ": inForm(encoded), "parts ": {contentType: writer.FormDataContentType(), body: body.String()}} {
			form, digest := way+values.Encode(), string(Of(s.request()))
			if digests[form] == "" && forms[digest] == "" {
				digests[form], forms[digest] = digest, form
			}
			if forms[digest] != form {
				t.Fatalf("%s has the digest of %q", form, forms[digest])
			}
		}
	}
}
