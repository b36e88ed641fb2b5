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
func TestOrderedGolden(t *testing.T) {
	for _, c := range []struct{ contentType, body, want string }{
		{"text/plain", "hi", "c997dd2dae95bd51289a199bcfef4820bc2343b3718602c1c5f25da24dc69609"},
		{"application/problem+json; charset=utf-8", `{"B":{"k":"` + strings.Repeat("v", 70) + `"}, "a":[1.0,true,"\u00e9"]}`, "de568f1f6f95415a815f055781909016596ea4283b6dc8aefd0b40372521a72f"},
		{"multipart/form-data; boundary=b", "--b\r\nContent-Disposition: form-data; name=\"a\"\r\n\r\nhi\r\n--b--\r\n", "871704a8856baadbc759fd9d012b071c87d952057413199acdda86126f08dc4e"},
	} {
		if got := hex.EncodeToString(Earlier(request(c.contentType), []byte(c.body))[0]); got != c.want {
			t.Errorf("%s: got %s, want %s", c.contentType, got, c.want)
		}
	}
}

// The sums were computed from the description in docs/storage.md.
func TestGolden(t *testing.T) {
	for want, s := range map[string]sample{
		"cb998e0ab8d803854aa1807e3a066a1b739061d7839e94182db9a78dbf20e459": {query: "y&x=1", contentType: isForm, body: "b=x+y&a=2&a=%31"},
		"b203437f773bb4c9f5173959c3197a2fae6f41dcb64fbe433f0185c9aa963a3e": {query: "x;y", body: "hi"},
		"7c75a4a14c6e4f706f5bd2418029edb55acffeb1409bf3166ce1384c70f122e8": inJSON(`{"b":1,"B":true,"a":[-0,1e3,19.90,10E+20]}`),
		"e5c88dcecddd5e697b747df7442bdc998308585c2e7b7a9bc06f6197a672f292": inParts(named(`"z"`, "1"), named(`"a"; filename="x y"`, "2")),
	} {
		if got := hex.EncodeToString(Of(s.request())); got != want {
			t.Errorf("%q: got %s, want %s", s, got, want)
		}
	}
}
