package fingerprint

import (
	"encoding/hex"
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
