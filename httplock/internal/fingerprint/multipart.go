package fingerprint

import (
	"bytes"
	"crypto/sha256"
	"hash"
	"io"
	"maps"
	"net/textproto"
	"slices"

	"github.com/redlatch/redlatch/httplock/internal/form"
)

// maxHeaderFields is mime/multipart's limit for a part. It belongs to the stored format, so it
// holds even if GODEBUG raises that one.
const maxHeaderFields = 10_000

// parts returns a hash of the headers and content of each part, in order.
func parts(body []byte, boundary string) ([]byte, bool) {
	all := sha256.New()
	ok := eachPart(body, boundary, func(header textproto.MIMEHeader, contentSum []byte) bool {
		writePart(all, header, contentSum)
		return true
	})
	return all.Sum(nil), ok
}

// eachPart reports whether the body is well formed, and use has accepted every part.
func eachPart(body []byte, boundary string, use func(header textproto.MIMEHeader, contentSum []byte) bool) bool {
	if !bytes.Contains(body, []byte("--"+boundary+"--")) { // mime/multipart takes a cut header for the end
		return false
	}
	reader, content, buffer := form.NewPartReader(body, boundary), sha256.New(), make([]byte, 4096)
	for {
		part, err := reader.NextRawPart()
		if err != nil {
			return err == io.EOF //nolint:errorlint // a wrapped EOF is a cut body
		}
		content.Reset()
		_, err = io.CopyBuffer(content, part, buffer)
		if err != nil || countFields(part.Header) > maxHeaderFields || !use(part.Header, content.Sum(buffer[:0])) {
			return false
		}
	}
}

func countFields(header textproto.MIMEHeader) (count int) {
	for _, values := range header {
		count += len(values)
	}
	return count
}

func writePart(to hash.Hash, header textproto.MIMEHeader, contentSum []byte) {
	names := slices.Sorted(maps.Keys(header))
	list := appendList(nil, names...)
	for _, name := range names {
		list = appendList(list, header[name]...)
	}
	to.Write(list)
	to.Write(contentSum)
}
