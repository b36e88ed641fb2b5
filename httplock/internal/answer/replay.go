package answer

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// Replay sends the answer.
func (a *Stored) Replay(w http.ResponseWriter) {
	a.applyTo(w.Header())
	w.Header().Set("Idempotent-Replayed", "true")
	w.WriteHeader(a.Status)
	// Even an empty body is written. Gin only notes a status until then, and
	// middleware further out could take the request for unanswered.
	_, _ = w.Write(a.Body) // fails only if the client has gone
}

// applyTo makes the handler's changes to h.
func (a *Stored) applyTo(h http.Header) {
	for _, f := range a.fields {
		if f.added {
			h[f.name] = append(h[f.name], f.values...)
		} else {
			h[f.name] = f.values
		}
	}
}

// Location returns that header of the answer.
func (a *Stored) Location() string {
	h := http.Header{}
	a.applyTo(h)
	return h.Get("Location")
}

// ReadableBy reports whether the request accepts each coding that the body is in.
func (a *Stored) ReadableBy(r *http.Request) bool {
	i := slices.IndexFunc(a.fields, func(f field) bool { return strings.EqualFold(f.name, "Content-Encoding") })
	if i < 0 || len(a.Body) == 0 {
		return true
	}
	weights := map[string]float64{}
	for _, item := range items(r.Header["Accept-Encoding"]) {
		coding, weight, weighted := strings.Cut(item, ";q=")
		weights[coding] = 1
		if weighted {
			weights[coding], _ = strconv.ParseFloat(weight, 64) // 0 for what is no number
		}
	}
	return !slices.ContainsFunc(items(a.fields[i].values), func(coding string) bool {
		weight, named := weights[coding]
		if !named {
			weight = weights["*"]
		}
		return coding != "identity" && weight <= 0
	})
}

// items returns those of a header's list, in lower case and without spaces.
func items(lines []string) []string {
	list := strings.ToLower(strings.Join(strings.Fields(strings.Join(lines, ",")), ""))
	return strings.FieldsFunc(list, func(c rune) bool { return c == ',' })
}
