package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"math"
	"mime"
	"net/textproto"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/form"
)

func hasNoFields(encoded []byte) bool { return len(bytes.TrimLeft(encoded, "&")) == 0 }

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
func (v version) namedParts(body []byte, boundary string) ([]byte, bool) {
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
		if v == current {
			respell(header["Content-Disposition"])
			respell(header["Content-Type"])
		}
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

// respell gives one spelling to header values that have parameters. It leaves those with a "*",
// since the parser drops an extended parameter that it cannot decode.
func respell(values []string) {
	for i, value := range values {
		if len(value) > form.MaxDisposition || strings.Contains(value, "*") {
			continue
		}
		if kind, params, err := mime.ParseMediaType(value); err == nil {
			values[i] = cmp.Or(mime.FormatMediaType(kind, params), value)
		}
	}
}
