package answer

import (
	"crypto/sha256"
	"encoding/hex"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

// pathPrefix starts the name of the field in which a webhook's record names its path. The
// field adds no values, so a release that does not know it sends nothing for it.
const pathPrefix = "Redlatch-Path-"

// pathField is a stored format. It takes the path as it was sent, before any prefix was stripped.
func pathField(r *http.Request) field {
	path := r.URL.Path
	if sent, err := url.ParseRequestURI(r.RequestURI); err == nil {
		path = sent.Path
	}
	sum := sha256.Sum256([]byte(path))
	return field{name: pathPrefix + hex.EncodeToString(sum[:16]), added: true}
}

// AddPath has the answer name the path of its request.
func (a *Stored) AddPath(r *http.Request) { a.fields = append(a.fields, pathField(r)) }

// TakePath takes the path out of the answer, and reports whether it is that of r. An answer
// that names none, as a resolved one, is any route's.
func (a *Stored) TakePath(r *http.Request) (same bool) {
	i := slices.IndexFunc(a.fields, func(f field) bool { return f.added && len(f.values) == 0 && strings.HasPrefix(f.name, pathPrefix) })
	if i < 0 {
		return true
	}
	stored := a.fields[i].name
	a.fields = slices.Delete(a.fields, i, i+1)
	return stored == pathField(r).name
}
