package fingerprint

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/httplock/internal/form"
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
	{"fractions", isJSON, "[", "0]", always("1.5,")},
	{"growing-numbers", isJSON, `{"id":[`, "0]}", always("1e20,")},
	{"growing-numbers-and-colons", isJSON, "[", "0]", always(`"::::::::::",` + strings.Repeat("1e20,", 8))},
	{"growing-members", isJSON, "{", `"":0}`, always(`"":1e20,`)},
	{"huge-exponents", isJSON, "{", `"":0}`, always(`"id":1e999999999999999999999,`)},
	{"long-exponent", isJSON, `{"id":10e`, "}", always("9999999999")},
	{"long-integer", isJSON, `{"id":1`, "}", always("0000000000")},
	{"long-fraction", isJSON, `{"id":0.`, "1}", always("0123456789")},
	{"repeated-fraction", isJSON, "{", `"":0}`, always(`"id":1.50,`)},
	{"names-in-every-case", isJSON, "{", `"":0}`, func(i int) string {
		name := []byte("abcdefghijklmnopqrst")
		for bit := range name {
			name[bit] -= byte(i>>bit&1) * ('a' - 'A')
		}
		return `"` + string(name) + `":0,`
	}},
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
	{"long-header-without-colon", isMultipart, "--b\n", "\n\n--b--", always("\xff")},
	{"long-header-with-bad-name", isFormData, "--b\n\n\n--b\nA: 1\n(:", "\n\n--b--", always("\xff")},
	{"long-header-with-control", isFormData, "preamble\r\n--b \r\nA:", "\x00\r\n\r\n--b--", always("\xff")},
	{"folded-header", isMultipart, "--b\nA:", "\n\n--b--", always("\n 0123456789")},
	{"folded-header-with-control", isMultipart, "--b\nA:", "\x00\n\n--b--", always("\n " + strings.Repeat("\xff", 100))},
	{"long-headers-then-a-bad-one", isMultipart, "--b\nA:" + strings.Repeat("v", 100_000) + "\nB:", "\x00\n\n--b--", always("\xff")},
	{"long-names", isFormData, "", "--b--", func(i int) string {
		return fmt.Sprintf("--b\nContent-Disposition:form-data;name=%04000d\n\n", i) + strings.Repeat("v", 4400) + "\n"
	}},
}

// allocatedBy returns the bytes that the process allocates while work runs.
func allocatedBy(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

// heldBy returns the most that the heap gains in live bytes while work runs. It is collected
// each time that it has grown by a tenth.
func heldBy(work func()) (most int) {
	defer debug.SetGCPercent(debug.SetGCPercent(10))
	sample := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	live := func() int {
		metrics.Read(sample)
		return int(sample[0].Value.Uint64())
	}
	runtime.GC()
	before, done := live(), make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	for tick := time.Tick(100 * time.Microsecond); ; {
		select {
		case <-done:
			return max(most, live()-before)
		case <-tick:
			most = max(most, live()-before)
		}
	}
}

// rerunWithExactCollections runs the test in a process whose collector stops the world, and
// reports false in that process. A concurrent one counts as live all that is allocated meanwhile.
func rerunWithExactCollections(t *testing.T) bool {
	const setting = "gcstoptheworld=1"
	if os.Getenv("GODEBUG") == setting {
		return false
	}
	child := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.timeout=5m", "-test.run=^"+t.Name()+"$")
	child.Env = append(os.Environ(), "GODEBUG="+setting, "GOMAXPROCS=1") // two markers may count one object twice
	output, err := child.CombinedOutput()
	if t.Logf("%s", output); err != nil {
		t.Error(err)
	}
	return true
}

// read is all that a guard may do with a body.
func (s shape) read(body []byte) {
	Of(request(s.contentType), body)
	switch s.contentType {
	case isJSON:
		ordered.digest(request(s.contentType), body) // the other bodies cost every version alike
		_, _ = jsonscan.Check(body).Lookup([]string{"id"}, jsonscan.Options{ByValue: true})
	case isMultipart, isFormData:
		for range form.Parts(body, "b", form.Named("id")) {
			continue
		}
	}
}

// The body budget is 64 MiB. Work that is done again shows as bytes that are allocated again.
func TestHostileBodiesHoldLittleAndCostInProportion(t *testing.T) {
	if os.Getenv("REDLATCH_SLOW") == "" {
		t.Skip("this takes half a minute: set REDLATCH_SLOW=1")
	}
	if rerunWithExactCollections(t) {
		return
	}
	const size, mostHeld, mebibyte = 8 << 20, 40 << 20, 1 << 20
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			small, body := s.body(size/8), s.body(size)
			held := 0
			forSmall := allocatedBy(func() { s.read(small) })
			allocated := allocatedBy(func() { held = heldBy(func() { s.read(body) }) })
			t.Logf("held %.1f MiB; allocated %.1f MiB, and %.1f for an eighth", float64(held)/mebibyte, float64(allocated)/mebibyte, float64(forSmall)/mebibyte)
			if held > mostHeld {
				t.Error("too much was held")
			}
			if allocated > 2*8*forSmall+mebibyte {
				t.Error("allocation grows faster than the body")
			}
			runtime.KeepAlive(small)
			runtime.KeepAlive(body)
		})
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

func BenchmarkUsualRequest(b *testing.B) {
	r, body := inJSON(`{"customer":"cus_9s6XKzkNRiz8i3","amount":1999,"currency":"eur","items":[{"sku":"a-1","quantity":2}]}`).request()
	for b.Loop() {
		Of(r, body)
	}
}

func BenchmarkLookupEach(b *testing.B) {
	repeated := shape{"repeated-carts", isJSON, "{", `"":0}`, always(`"items":[` + strings.Repeat(`{"sku":1},`, 499) + `{"sku":1}],`)}
	long := shape{"long-cart", isJSON, `{"items":[`, `0]}`, always(`{"sku":1},`)}
	for _, s := range []shape{repeated, long} {
		measure(b, s, func(body []byte) {
			_, _ = jsonscan.Check(body).Lookup([]string{"items", "*", "sku"}, jsonscan.Options{All: true})
		})
	}
}

func BenchmarkLookup(b *testing.B) {
	path := []string{"id"}
	for _, s := range shapes {
		if s.contentType == isJSON {
			measure(b, s, func(body []byte) { _, _ = jsonscan.Check(body).Lookup(path, jsonscan.Options{ByValue: true}) })
		}
	}
}
