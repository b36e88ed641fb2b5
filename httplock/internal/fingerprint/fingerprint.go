// Package fingerprint tells a retry from another request with the same
// idempotency key. What it computes is a stored format: see docs/storage.md.
package fingerprint

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/form"
	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
)

// Of returns the fingerprint of what a request's method, path, query and body mean. What does
// not parse counts byte for byte, since a parser would drop some of it.
func Of(r *http.Request, body []byte) []byte { return current.digest(r, body) }

// Earlier returns the fingerprints under which an earlier release may have stored the request:
// those of version 1, ordered and unordered. They may equal each other, and [Of].
func Earlier(r *http.Request, body []byte) [][]byte {
	return [][]byte{ordered.digest(r, body), unordered.digest(r, body)}
}

// A version is one format of the fingerprint.
type version int

const (
	ordered   version = iota // version 1
	unordered                // version 1, with its fields sorted
	current                  // version 2
)

func (v version) digest(r *http.Request, body []byte) []byte {
	kind, shape := v.normalize(r.Header.Get("Content-Type"), body)
	head := v.appendHead(make([]byte, 0, 128), r.Method, r.URL.RawQuery, kind)
	hash := sha256.New()
	hash.Write(appendPath(head, r.URL))
	hash.Write(shape)
	return hash.Sum(nil)
}

func (v version) appendHead(to []byte, method, query, kind string) []byte {
	if v == ordered || query == "" {
		return appendList(to, method, query, kind)
	}
	switch sum, ok := fields([]byte(query)); {
	case !ok:
		return appendList(to, method, query, kind)
	case v == unordered:
		return appendList(to, method, "#"+hex.EncodeToString(sum), kind)
	case hasNoFields([]byte(query)):
		return appendList(to, method, "", kind)
	default: // an item of its own, since any text in the query's place is some query's in version 1
		return appendList(to, method, "", kind, string(sum))
	}
}

func appendPath(to []byte, u *url.URL) []byte {
	if u.RawPath == "" { // no slash was escaped
		return appendList(to, strings.Split(u.Path, "/")...)
	}
	segments := strings.Split(u.EscapedPath(), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // EscapedPath is always valid
	}
	return appendList(to, segments...)
}

// normalize removes from a body what two sends of it may differ in.
func (v version) normalize(contentType string, body []byte) (kind string, shape []byte) {
	media, params := contentType, map[string]string(nil)
	if media != "application/json" { // the usual one needs no parsing
		media, params, _ = mime.ParseMediaType(contentType)
	}
	if media == form.Multipart && v != ordered {
		if shape, ok := v.namedParts(body, params["boundary"]); ok {
			return "named parts", shape
		}
	}
	ok := false
	switch {
	case jsonscan.IsMediaType(media):
		kind = "json"
		shape, ok = v.canonicalJSON(body)
	case strings.HasPrefix(media, "multipart/"):
		kind = "multipart"
		shape, ok = parts(body, params["boundary"])
	case media == form.URLEncoded && v == current && hasNoFields(body):
		return "bytes", nil
	case media == form.URLEncoded && v != ordered && !json.Valid(body): // curl sends JSON so, in which "+" is no space
		kind = "fields"
		shape, ok = fields(body)
	}
	if !ok {
		return "bytes", body
	}
	return kind, shape
}

func (v version) canonicalJSON(body []byte) ([]byte, bool) {
	if v == current {
		return jsonscan.CanonicalByValue(body)
	}
	return jsonscan.Canonical(body)
}

func appendList(to []byte, items ...string) []byte {
	to = binary.AppendUvarint(to, uint64(len(items)))
	for _, item := range items {
		to = append(binary.AppendUvarint(to, uint64(len(item))), item...)
	}
	return to
}
