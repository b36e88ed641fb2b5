package fingerprint

// This file states the stored format in the plainest way: on top of mime/multipart,
// and with no regard for memory. It must not change.

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"maps"
	"mime"
	"mime/multipart"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/jsonscan"
)

func refOf(r *http.Request, body []byte) []byte {
	segments := strings.Split(r.URL.EscapedPath(), "/")
	for i, segment := range segments {
		segments[i], _ = url.PathUnescape(segment) // EscapedPath is always valid
	}
	kind, form := refNormalize(r.Header.Get("Content-Type"), body)
	hash := sha256.New()
	hash.Write(refAppendList(refAppendList(make([]byte, 0, 128), r.Method, r.URL.RawQuery, kind), segments...))
	hash.Write(form)
	return hash.Sum(nil)
}

func refNormalize(contentType string, body []byte) (kind string, form []byte) {
	media, params := contentType, map[string]string(nil)
	if media != "application/json" { // the usual one needs no parsing
		media, params, _ = mime.ParseMediaType(contentType)
	}
	ok := false
	switch {
	case jsonscan.IsMediaType(media):
		kind = "json"
		form, ok = jsonscan.Canonical(body) // which has a reference of its own
	case strings.HasPrefix(media, "multipart/"):
		kind = "multipart"
		form, ok = refParts(body, params["boundary"])
	}
	if !ok {
		return "bytes", body
	}
	return kind, form
}

func refParts(body []byte, boundary string) ([]byte, bool) {
	if !bytes.Contains(body, []byte("--"+boundary+"--")) {
		return nil, false
	}
	reader, all, content := multipart.NewReader(bytes.NewReader(body), boundary), sha256.New(), sha256.New()
	buf := make([]byte, 4096)
	for {
		part, err := reader.NextRawPart()
		if err != nil {
			return all.Sum(nil), err == io.EOF // a wrapped EOF is a cut body
		}
		content.Reset()
		if _, err := io.CopyBuffer(content, part, buf); err != nil {
			return nil, false
		}
		names := slices.Sorted(maps.Keys(part.Header))
		form := refAppendList(buf[:0], names...)
		for _, name := range names {
			form = refAppendList(form, part.Header[name]...)
		}
		all.Write(content.Sum(form))
	}
}

func refAppendList(to []byte, items ...string) []byte {
	to = binary.AppendUvarint(to, uint64(len(items)))
	for _, item := range items {
		to = append(binary.AppendUvarint(to, uint64(len(item))), item...)
	}
	return to
}
