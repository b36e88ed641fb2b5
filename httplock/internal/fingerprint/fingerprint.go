// Package fingerprint tells a retry from another request with the same
// idempotency key. What it computes is a stored format: see docs/storage.md.
package fingerprint

import (
	"crypto/sha256"
	"encoding/binary"
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
)

// Of returns the fingerprint of a request's method, path, query and body.
func Of(r *http.Request, body []byte) []byte {
	kind, form := normalize(r.Header.Get("Content-Type"), body)
	return sumOf(r, r.URL.RawQuery, kind, form)
}

func sumOf(r *http.Request, query, kind string, form []byte) []byte {
	segments := strings.Split(r.URL.EscapedPath(), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // EscapedPath is always valid
	}
	hash := sha256.New()
	hash.Write(appendList(appendList(make([]byte, 0, 128), r.Method, query, kind), segments...))
	hash.Write(form)
	return hash.Sum(nil)
}

// normalize removes from a body what two sends of it may differ in.
func normalize(contentType string, body []byte) (kind string, form []byte) {
	media, params := contentType, map[string]string(nil)
	if media != "application/json" { // the usual one needs no parsing
		media, params, _ = mime.ParseMediaType(contentType)
	}
	ok := false
	switch {
	case jsonscan.IsMediaType(media):
		kind = "json"
		form, ok = jsonscan.Canonical(body)
	case strings.HasPrefix(media, "multipart/"):
		kind = "multipart"
		form, ok = parts(body, params["boundary"])
	}
	if !ok {
		return "bytes", body
	}
	return kind, form
}

func appendList(to []byte, items ...string) []byte {
	to = binary.AppendUvarint(to, uint64(len(items)))
	for _, item := range items {
		to = append(binary.AppendUvarint(to, uint64(len(item))), item...)
	}
	return to
}
