package httplock

import (
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// replay answers from a record.
func (q *request) replay(stored []byte) {
	a, err := decodeAnswer(stored)
	switch {
	case err != nil:
		q.refuse(q.unreadable(err))
	case q.doneElsewhere(a):
		q.refuse(q.keyReused(errOtherPath))
	case !a.gone && readable(a, q.r):
		q.send(a)
	case q.kind == forOnce: // on a 410, senders disable the endpoint
		q.send(&answer{status: http.StatusOK})
	default:
		q.refuseGone(a)
	}
}

func (q *request) send(a *answer) {
	q.report(mayHaveBegun)
	a.applyTo(q.w.Header())
	q.w.Header().Set("Idempotent-Replayed", "true")
	q.w.WriteHeader(a.status)
	// Even an empty body is written. Gin only notes a status until then, and
	// middleware further out could take the request for unanswered.
	_, _ = q.w.Write(a.body) // fails only if the client has gone
}

// refuseGone tells what is known of an answer whose body was not kept.
func (q *request) refuseGone(a *answer) {
	first := http.Header{}
	a.applyTo(first)
	if location := first.Get("Location"); location != "" {
		q.w.Header().Set("Location", location)
	}
	p := problem(http.StatusGone, "response_gone", "The request was carried out, but its answer could not be kept.")
	p.OriginalStatus = a.status
	q.refuse(p)
}

// readable reports whether the request accepts each coding that the stored body is in.
func readable(a *answer, r *http.Request) bool {
	i := slices.IndexFunc(a.fields, func(f field) bool { return strings.EqualFold(f.name, "Content-Encoding") })
	if i < 0 || len(a.body) == 0 {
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
