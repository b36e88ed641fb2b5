package fingerprint

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"mime"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func agreesWithReference(t *testing.T, contentType string, body []byte) {
	t.Helper()
	if r := request(contentType); !bytes.Equal(ordered.digest(r, body), refOf(r, body)) {
		t.Fatalf("the digests differ for %.100q and these %d bytes: %.500q", contentType, len(body), body)
	}
}

func withBoundary(boundary string) string {
	return mime.FormatMediaType("multipart/mixed", map[string]string{"boundary": boundary})
}

func FuzzAgainstReference(f *testing.F) {
	f.Add("b", uint16(0), []byte("--b\r\nB: 1\r\na-b:  2 \r\n\tmore\r\nb:3\r\n\r\nhi\r\n--b \r\n\r\n--b--\r\n"))
	f.Add("b", uint16(4080), []byte("--b\nA b:\n \n\n--bb\n--b-\n--b--"))
	f.Add("a\rb", uint16(4070), []byte("--a\rb\r\n\r\nsome content\r\n--a\rb--"))
	f.Add("b", uint16(0), []byte("--b\r\nA: --b--"))
	f.Add("", uint16(0), []byte("--\r\n\r\n\r\n----"))
	f.Fuzz(func(t *testing.T, boundary string, preamble uint16, body []byte) {
		// The preamble moves the body against the edges of the reader's buffer.
		agreesWithReference(t, withBoundary(boundary), append(bytes.Repeat([]byte("\n"), int(preamble%4096)), body...))
	})
}

func TestEveryShapeAgainstReference(t *testing.T) {
	for _, shape := range shapes {
		for _, size := range []int{0, 100, 100_000} {
			agreesWithReference(t, shape.contentType, shape.body(size))
		}
	}
}

func TestGeneratedMultipart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	wellFormed := 0
	const rounds = 20_000
	for range rounds {
		long := strings.Repeat("x", 4040+random.IntN(60))
		boundary, nl := pick("b", "b", "b", "-", "a\rb", long), pick("\r\n", "\r\n", "\n")
		pieces := []string{pick("", "", "preamble"+nl, long+nl)}
		for range random.IntN(4) {
			pieces = append(pieces, "--"+boundary, pick("", "", " \t"), nl)
			for range random.IntN(4) {
				pieces = append(pieces, pick("a", "A", "a-b", "a b", "A-B", "a!", "ab", "z"), ":", pick("", " v ", "é:", "\t", long), nl, pick("", "", "", " more "+nl, "\t"+nl, " "+long+nl))
			}
			pieces = append(pieces, nl, pick("", "hi", long, "--"+boundary+"x", nl+"--"+boundary+"-", "\r", nl), pick(nl, nl, nl, ""))
		}
		pieces = append(pieces, "--"+boundary+"--", pick("", nl, " "+nl+"epilogue"))
		switch at := random.IntN(len(pieces)); random.IntN(4) {
		case 0:
			pieces[at] = pick("", " ", "\r", "\n", "\r\n", "\x00", "\x7f", "(", ":", long)
		case 1:
			pieces = append([]string{"x--" + boundary + "--" + nl}, pieces[:at]...)
		}
		body := []byte(strings.Join(pieces, ""))
		agreesWithReference(t, withBoundary(boundary), body)
		if _, ok := refParts(body, boundary); ok {
			wellFormed++
		}
	}
	if wellFormed < rounds/4 {
		t.Errorf("only %d bodies were well formed", wellFormed)
	}
}

func TestLimitsOfAPartsHeader(t *testing.T) {
	const room = 10<<20 - 400
	value := func(n int) string { return strings.Repeat("v", n) }
	for over := range 2 {
		for i, header := range []string{
			strings.Repeat("a:\r\n", 10000+over),
			"a:" + value(room-201+over) + "\r\n",
			"a:" + value(room-402+over) + "\r\nb:\r\n",
			"a:" + value(room-211) + "\r\nA:" + value(8+over) + "\r\n",
			"a:" + value(room/2-3+over) + "\r\n \r\n",
			"a:" + value(room/2-10) + "\r\n " + value(15+over) + "\r\n",
		} {
			t.Run(fmt.Sprint(i, "/", over), func(t *testing.T) {
				agreesWithReference(t, withBoundary("b"), []byte("--b\r\n"+header+"\r\nhi\r\n--b--"))
			})
		}
	}
}

// Headers that are long enough to be checked before mime/multipart reads them.
func TestLongHeaders(t *testing.T) {
	long := strings.Repeat("v", 70_000)
	for c := range 256 {
		for _, header := range []string{"A:" + long + "?v", "A:" + long + "\r\nB?b:", "A:" + long + "\r\n?:", "A:\r\n " + long + "\r\n ?"} {
			header = strings.Replace(header, "?", string([]byte{byte(c)}), 1)
			agreesWithReference(t, isMultipart, []byte(formData(header+"\r\n\r\nhi")))
		}
	}
	// The check may begin anywhere, and must not take what surrounds a header for part of it.
	for _, ending := range []string{"\r\n\r\n \x00\r\n--b--", "\r\n \r\n\tv\r\nB:\r\n\r\n\x00\r\n--b--"} {
		for edge := 16 * 4096; edge <= 18*4096; edge += 4096 {
			for length := edge - 32; length < edge; length++ {
				agreesWithReference(t, isMultipart, []byte("--b\r\nA:"+strings.Repeat("v", length)+ending))
			}
		}
	}
	agreesWithReference(t, isMultipart, []byte("--bb\r\n--b\r \n"+strings.Repeat("\x00\n", 70_000)+formData("\r\nhi")))
	agreesWithReference(t, isMultipart, []byte(formData("\r\n"+strings.Repeat("\x00", 200_000), "\r\nhi")))
}

func TestPathsAgainstReference(t *testing.T) {
	for _, target := range []string{"*", "http://host", "/", "//a/", "/a%20b", "/%2525", "/a%2Fb", "/%61", "/é/%ff"} {
		if r := httptest.NewRequest(http.MethodPost, target, nil); !bytes.Equal(Of(r, nil), refOf(r, nil)) {
			t.Errorf("the digests differ for %s", target)
		}
	}
}
