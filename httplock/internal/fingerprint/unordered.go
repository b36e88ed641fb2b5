package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"math"
	"mime"
	"net/http"
	"net/textproto"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/form"
)

// Unordered is [Of], except that the order and spelling of query and form fields make no
// difference. What does not parse stays as it is, since a parser would drop some of it.
func Unordered(r *http.Request, body []byte) []byte {
	query := r.URL.RawQuery
	if sum, ok := fields([]byte(query)); ok && query != "" {
		query = "#" + hex.EncodeToString(sum) // which parses, so no query that stays as it is reads so
	}
	kind, shape := unorderedBody(r.Header.Get("Content-Type"), body)
	return sumOf(r, query, kind, shape)
}

func unorderedBody(contentType string, body []byte) (kind string, shape []byte) {
	ok := false
	switch media, params, _ := mime.ParseMediaType(contentType); {
	case media == form.URLEncoded && !json.Valid(body): // curl sends JSON so, in which "+" is no space
		kind = "fields"
		shape, ok = fields(body)
	case media == form.Multipart:
		kind = "named parts"
		shape, ok = namedParts(body, params["boundary"])
	}
	if !ok {
		return normalize(contentType, body)
	}
	return kind, shape
}

// fields returns a hash of URL-encoded fields, sorted by name. It keeps them in one buffer:
// url.ParseQuery allocates many times its input, and its limits depend on Go's version.
func fields(encoded []byte) ([]byte, bool) {
	if bytes.IndexByte(encoded, ';') >= 0 || len(encoded) > math.MaxInt32 {
		return nil, false
	}
	count := 0
	for pair := range bytes.SplitSeq(encoded, []byte("&")) {
		count += min(len(pair), 1)
	}
	// A field loses its "&", and gains two lengths. A long one has bytes to spare for those.
	texts, starts := make([]byte, 0, len(encoded)+len(encoded)/64+count+1), make([]uint32, 0, count)
	for pair := range bytes.SplitSeq(encoded, []byte("&")) {
		if len(pair) == 0 {
			continue
		}
		starts = append(starts, uint32(len(texts)))
		name, value, _ := bytes.Cut(pair, []byte("="))
		var nameOK, valueOK bool
		texts, nameOK = appendDecoded(texts, name)
		texts, valueOK = appendDecoded(texts, value)
		if !nameOK || !valueOK {
			return nil, false
		}
	}
	slices.SortFunc(starts, func(a, b uint32) int {
		nameA, _ := cutText(texts[a:])
		nameB, _ := cutText(texts[b:])
		return cmp.Or(bytes.Compare(nameA, nameB), cmp.Compare(a, b))
	})
	hash := sha256.New()
	for _, start := range starts {
		_, rest := cutText(texts[start:])
		_, rest = cutText(rest)
		hash.Write(texts[start : len(texts)-len(rest)])
	}
	return hash.Sum(nil), true
}

// appendDecoded adds a text's length and bytes, and reports whether its escapes are sound.
func appendDecoded(to, encoded []byte) ([]byte, bool) {
	to = binary.AppendUvarint(to, uint64(len(encoded)-2*bytes.Count(encoded, []byte("%"))))
	for i := 0; i < len(encoded); i++ {
		switch c := encoded[i]; c {
		case '+':
			to = append(to, ' ')
		case '%':
			var err error
			to, err = hex.AppendDecode(to, encoded[i+1:min(i+3, len(encoded))])
			if err != nil || i+3 > len(encoded) {
				return nil, false
			}
			i += 2
		default:
			to = append(to, c)
		}
	}
	return to, true
}

func cutText(texts []byte) (text, rest []byte) {
	length, size := binary.Uvarint(texts)
	return texts[size:][:length], texts[size:][length:]
}

// namedParts returns a hash of the parts of a multipart form, sorted by name.
func namedParts(body []byte, boundary string) ([]byte, bool) {
	type part struct {
		name string
		sum  [sha256.Size]byte
	}
	var all []part
	hash := sha256.New()
	ok := eachPart(body, boundary, func(header textproto.MIMEHeader, contentSum []byte) bool {
		disposition := header.Get("Content-Disposition")
		if len(disposition) > form.MaxDisposition || len(all) == form.MaxParts {
			return false
		}
		_, params, _ := mime.ParseMediaType(disposition)
		hash.Reset()
		writePart(hash, header, contentSum)
		all = append(all, part{name: params["name"]})
		hash.Sum(all[len(all)-1].sum[:0])
		return params["name"] != ""
	})
	slices.SortStableFunc(all, func(a, b part) int { return strings.Compare(a.name, b.name) })
	hash.Reset()
	for i := range all {
		hash.Write(all[i].sum[:])
	}
	return hash.Sum(nil), ok
}
