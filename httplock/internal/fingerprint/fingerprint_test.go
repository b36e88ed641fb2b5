package fingerprint

import (
	"bytes"
	"encoding/hex"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func request(contentType string) *http.Request {
	r := httptest.NewRequest(http.MethodPost, "/o/a%2Fb?x=1", nil)
	r.Header.Set("Content-Type", contentType)
	return r
}

// The sums were computed from the description in docs/storage.md.
func TestGolden(t *testing.T) {
	for _, c := range []struct{ contentType, body, want string }{
		{"text/plain", "hi", "c997dd2dae95bd51289a199bcfef4820bc2343b3718602c1c5f25da24dc69609"},
		{"application/problem+json; charset=utf-8", `{"B":{"k":"` + strings.Repeat("v", 70) + `"}, "a":[1.0,true,"\u00e9"]}`, "de568f1f6f95415a815f055781909016596ea4283b6dc8aefd0b40372521a72f"},
		{"multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\nhi\r\n--b--\r\n", "871704a8856baadbc759fd9d012b071c87d952057413199acdda86126f08dc4e"},
	} {
		if got := hex.EncodeToString(Of(request(c.contentType), []byte(c.body))); got != c.want {
			t.Errorf("%s: got %s, want %s", c.contentType, got, c.want)
		}
	}
}

// Growth is linear if MB/s, and B/op over the size, stay level.
func BenchmarkOf(b *testing.B) {
	deep := strings.Repeat(`{"a":`, 5000) + "1" + strings.Repeat("}", 5000)
	shapes := []struct {
		name, contentType, head, tail string
		item                          func(int) string
	}{
		{"bytes", "text/plain", "", "", func(int) string { return "0123456789" }},
		{"records", "application/json", "[", "0]", func(i int) string { return fmt.Sprintf(`{"sku":"item-%d","quantity":2},`, i) }},
		{"one-object", "application/json", "{", `"":0}`, func(i int) string { return fmt.Sprintf(`"%08x":0,`, uint32(i)*2654435761) }},
		{"deep", "application/json", "[", "0]", func(int) string { return deep + "," }},
		{"multipart", "multipart/mixed; boundary=b", "", "--b--", func(int) string { return "--b\r\nA: b\r\n\r\nvalue\r\n" }},
	}
	for _, shape := range shapes {
		for _, size := range []int{100_000, 1_000_000, 8 << 20} {
			body := bytes.NewBufferString(shape.head)
			for i := 0; body.Len() < size; i++ {
				body.WriteString(shape.item(i))
			}
			body.WriteString(shape.tail)
			b.Run(fmt.Sprint(shape.name, "/", size), func(b *testing.B) {
				r := request(shape.contentType)
				b.SetBytes(int64(body.Len()))
				b.ReportAllocs()
				for b.Loop() {
					Of(r, body.Bytes())
				}
			})
		}
	}
}
