package fingerprint

import (
	"bytes"
	"encoding/hex"
	"net/url"
	"strings"
	"testing"
)

// Two texts have one hash exactly when net/url parses both to the same fields.
func FuzzFields(f *testing.F) {
	seeds := []string{"", "a", "a=", "a=1&b=2", "b=2&&a=%31", "a=1&a=2", "a=2&a=1", "a=b+c", "a=b%20c", "a=b%2Bc", "a%3Db", "a=b", "ab=", "=", "a;b", "%", "%4", "%4g", "a=%%%%", strings.Repeat("n", 200) + "=1"}
	for _, a := range seeds {
		for _, b := range seeds {
			f.Add(a, b)
		}
	}
	f.Fuzz(func(t *testing.T, a, b string) {
		if strings.Count(a+b, "&") >= 10_000 { // net/url's own limit
			return
		}
		valuesA, errA := url.ParseQuery(a)
		valuesB, errB := url.ParseQuery(b)
		sumA, okA := fields([]byte(a))
		sumB, okB := fields([]byte(b))
		if okA != (errA == nil) || okB != (errB == nil) {
			t.Fatalf("%q gave %v and %q gave %v, but net/url %v and %v", a, okA, b, okB, errA, errB)
		}
		if okA && okB && bytes.Equal(sumA, sumB) != (valuesA.Encode() == valuesB.Encode()) {
			t.Fatalf("%q and %q gave %x and %x", a, b, sumA, sumB)
		}
	})
}

// The sums were computed from the description in docs/storage.md.
func TestUnorderedGolden(t *testing.T) {
	const named = "--b\r\nContent-Disposition: form-data; name="
	for _, c := range []struct{ contentType, body, want string }{
		{isForm, "b=x+y&a=2&a=%31", "5fd735d7def621f5923403d85c2737371a5c61ebcf26872c4aeeacfead0bc896"},
		{"multipart/form-data; boundary=b", named + "z\r\n\r\n1\r\n" + named + "a\r\n\r\n2\r\n--b--\r\n", "4e71c9dbf9c01b3873a68f0451b5c4051a52720f98bdb51054488ae2ab61231b"},
	} {
		if got := hex.EncodeToString(Earlier(request(c.contentType), []byte(c.body))[1]); got != c.want {
			t.Errorf("%s: got %s, want %s", c.contentType, got, c.want)
		}
	}
}
