package fingerprint

import (
	"bytes"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
)

// A shape is a kind of body: a head, as many items as the size takes, and a tail.
type shape struct {
	name, contentType, head, tail string
	item                          func(int) string
}

func (s shape) body(size int) []byte {
	body := bytes.NewBufferString(s.head)
	for i := 0; body.Len() < size; i++ {
		body.WriteString(s.item(i))
	}
	body.WriteString(s.tail)
	return body.Bytes()
}

func always(item string) func(int) string { return func(int) string { return item } }

const isJSON, isForm, isMultipart = "application/json", "application/x-www-form-urlencoded", "multipart/mixed; boundary=b"

var shapes = []shape{
	{"bytes", "text/plain", "", "", always("0123456789")},
	{"records", isJSON, "[", "0]", func(i int) string { return fmt.Sprintf(`{"sku":"item-%d","quantity":2},`, i) }},
	{"one-object", isJSON, "{", `"":0}`, func(i int) string { return fmt.Sprintf(`"%08x":0,`, uint32(i)*2654435761) }},
	{"tiny-members", isJSON, "{", `"":0}`, func(i int) string { return `"` + strconv.FormatInt(int64(i), 36) + `":0,` }},
	{"repeated-members", isJSON, "{", `"":0}`, always(`"":0,`)},
	{"escaped-names", isJSON, "{", `"":0}`, func(i int) string { return fmt.Sprintf(`"\ud800\n\n\n%x":0,`, uint32(i)*2654435761) }},
	{"deep", isJSON, "[", "0]", always(strings.Repeat(`{"":`, 9999) + "1" + strings.Repeat("}", 9999) + ",")},
	{"deep-arrays", isJSON, "[", "0]", always(strings.Repeat("[", 9999) + strings.Repeat("]", 9999) + ",")},
	{"unclosed", isJSON, "", "", always("[")},
	{"numbers", isJSON, "[", "0]", always("1,")},
	{"escapes", isJSON, "[", "0]", always(`"\n",`)},
	{"malformed-strings", isJSON, "[", "0]", always("\"\xff\",")},
	{"malformed-value", isJSON, `{"id":"`, `"}`, always("\xff")},
	{"repeated-value", isJSON, "{", `"":0}`, always(`"id":"\n",`)},
	{"multipart", isMultipart, "", "--b--", always("--b\r\nA: b\r\n\r\nvalue\r\n")},
	{"empty-parts", isMultipart, "", "--b--", always("--b\n\n")},
	{"tiny-headers", isMultipart, "", "--b--", always("--b\n" + strings.Repeat("a:\n", 10000) + "\n")},
	{"distinct-headers", isMultipart, "--b\n", "\n--b--", func(i int) string {
		if i%10000 == 9999 {
			return "\n--b\n"
		}
		return strconv.FormatInt(int64(50000-i%10000), 36) + ":\n"
	}},
	{"fields", isForm, "", "", func(i int) string { return fmt.Sprintf("%08x=a+%%20&", uint32(i)*2654435761) }},
	{"tiny-fields", isForm, "", "", always("a&")},
	{"long-fields", isForm, "", "", always(strings.Repeat("a", 128) + "=" + strings.Repeat("b", 128) + "&")},
	{"named-parts", "multipart/form-data; boundary=b", "", "--b--", always("--b\nContent-Disposition:form-data;name=a\n\n" + strings.Repeat("v", 1000) + "\n")},
	{"long-header", isMultipart, "--b\nA: ", "\n\n--b--", always("0123456789")},
}

// allocatedBy returns the bytes that the process allocates while work runs.
func allocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestAllocatesAtMostFourTimesTheBody(t *testing.T) {
	const overhead = 16 << 10 // for a read buffer, hashes, and the allocator's rounding
	for _, s := range shapes {
		for _, size := range []int{10_000, 100_000, 1_000_000} {
			r, body := request(s.contentType), s.body(size)
			got := allocatedBy(func() { Of(r, body) })
			if s.contentType != isJSON && s.contentType != isMultipart { // which Unordered leaves to Of
				got = max(got, allocatedBy(func() { Unordered(r, body) }))
			}
			if got > 4*len(body)+overhead {
				t.Errorf("%s: %d bytes were allocated for a body of %d", s.name, got, len(body))
			}
		}
	}
}

// measure reports, besides time, the bytes allocated for each byte of the body. Growth is
// linear if that and MB/s stay level.
func measure(b *testing.B, s shape, work func(body []byte)) {
	for _, size := range []int{10_000, 100_000, 1_000_000, 8 << 20} {
		b.Run(fmt.Sprint(s.name, "/", size), func(b *testing.B) {
			body := s.body(size)
			b.SetBytes(int64(len(body)))
			allocated := allocatedBy(func() {
				for b.Loop() {
					work(body)
				}
			})
			b.ReportMetric(float64(allocated)/float64(b.N)/float64(len(body)), "alloc/body")
		})
	}
}

func BenchmarkOf(b *testing.B) {
	for _, s := range shapes {
		r := request(s.contentType)
		measure(b, s, func(body []byte) { Of(r, body) })
	}
}

func BenchmarkUnordered(b *testing.B) {
	for _, s := range shapes {
		if r := request(s.contentType); s.contentType != isJSON && s.contentType != isMultipart {
			measure(b, s, func(body []byte) { Unordered(r, body) })
		}
	}
}

func BenchmarkLookupEach(b *testing.B) {
	repeated := shape{"repeated-carts", isJSON, "{", `"":0}`, always(`"items":[` + strings.Repeat(`{"sku":1},`, 499) + `{"sku":1}],`)}
	long := shape{"long-cart", isJSON, `{"items":[`, `0]}`, always(`{"sku":1},`)}
	for _, s := range []shape{repeated, long} {
		measure(b, s, func(body []byte) { _, _ = jsonscan.Lookup(body, []string{"items", "*", "sku"}, true) })
	}
}

func BenchmarkLookup(b *testing.B) {
	path := []string{"id"}
	for _, s := range shapes {
		if s.contentType == isJSON {
			measure(b, s, func(body []byte) { _, _ = jsonscan.Lookup(body, path, false) })
		}
	}
}
