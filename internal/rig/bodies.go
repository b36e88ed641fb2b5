package rig

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
)

// Headers, as Post takes them.
const (
	Key        = "Idempotency-Key: k1"
	IsJSON     = "Content-Type: application/json"
	IsForm     = "Content-Type: application/x-www-form-urlencoded"
	IsFormData = "Content-Type: multipart/form-data; boundary=b"
	IsGzip     = "Content-Encoding: gzip"
)

var freshKeys atomic.Int64

// FreshKey is a header with a key that no request has had.
func FreshKey() string { return fmt.Sprint("Idempotency-Key: fresh", freshKeys.Add(1)) }

// JSONOfLength makes an object of n bytes whose "id" is 7.
func JSONOfLength(n int) string { return `{"id":7,"x":"` + strings.Repeat("x", n-15) + `"}` }

// FormData makes a body for IsFormData, of fields that are "name=value".
func FormData(fields ...string) (body string) {
	for _, field := range fields {
		name, value, _ := strings.Cut(field, "=")
		body += "--b\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + value + "\r\n"
	}
	return body + "--b--\r\n"
}

// Gzipped compresses text, under a comment that a form's parser would take for a field "id".
func Gzipped(text string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	w.Comment = "&id=planted&"
	_, _ = io.WriteString(w, text)
	_ = w.Close()
	return packed.String()
}
