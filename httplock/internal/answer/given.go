package answer

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/redlatch/redlatch/httplock/internal/form"
)

// Given returns a response that no handler has written as it would be stored, or says why HTTP
// cannot carry it.
func Given(status int, header http.Header, body []byte) (*Stored, error) {
	canonical := http.Header{}
	for _, name := range slices.Sorted(maps.Keys(header)) {
		for _, value := range header[name] {
			canonical.Add(name, value)
		}
	}
	switch length := canonical["Content-Length"]; {
	case status < http.StatusOK || status > 599:
		return nil, fmt.Errorf("the status %d cannot be replayed: it must be from 200 to 599", status)
	case len(body) > 0 && (status == http.StatusNoContent || status == http.StatusNotModified):
		return nil, fmt.Errorf("the status %d cannot have a body", status)
	case length != nil && !slices.Equal(length, []string{strconv.Itoa(len(body))}):
		return nil, errors.New("the Content-Length is not that of the body")
	}
	for name, values := range canonical {
		if name == "" || strings.ContainsFunc(name, notInName) || strings.ContainsFunc(strings.Join(values, ""), form.IsControl) {
			return nil, fmt.Errorf("the header %q has a byte that HTTP does not allow", name)
		}
	}
	return &Stored{Status: status, fields: changes(nil, canonical), Body: body}, nil
}

func notInName(c rune) bool {
	return c <= ' ' || c > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, c)
}
