package httplock

import (
	"encoding/binary"
	"errors"
	"net/http"
)

const answerVersion = 1

var errAnswer = errors.New("the stored answer is corrupt or of an unknown version")

// answer is a response as Idempotent stores it. docs/storage.md has the format.
type answer struct {
	status int
	gone   bool // there is no body to replay
	fields []field
	body   []byte
}

// field is what a handler did to one header.
type field struct {
	name   string
	added  bool // to what middleware further out had set, not in its place
	values []string
}

func (a *answer) encode() []byte {
	out := append(make([]byte, 0, 128+len(a.body)), answerVersion)
	number := func(n int) { out = binary.AppendUvarint(out, uint64(n)) }
	text := func(s string) { number(len(s)); out = append(out, s...) }
	flag := func(set bool) {
		if out = append(out, 0); set {
			out[len(out)-1] = 1
		}
	}
	number(a.status)
	flag(a.gone)
	number(len(a.fields))
	for _, f := range a.fields {
		text(f.name)
		flag(f.added)
		number(len(f.values))
		for _, value := range f.values {
			text(value)
		}
	}
	number(len(a.body))
	return append(out, a.body...)
}

func decodeAnswer(in []byte) (*answer, error) {
	bad := false
	number := func(most int) int {
		n, size := binary.Uvarint(in)
		if bad = bad || size <= 0 || n > uint64(most); bad {
			return 0
		}
		in = in[size:]
		return int(n)
	}
	text := func() (b []byte) {
		n := number(len(in))
		if bad = bad || n > len(in); !bad {
			b, in = in[:n], in[n:]
		}
		return b
	}
	if number(answerVersion) != answerVersion {
		return nil, errAnswer
	}
	a := &answer{status: number(999), gone: number(1) == 1}
	for n := number(len(in)); n > 0 && !bad; n-- {
		f := field{name: string(text()), added: number(1) == 1}
		for n := number(len(in)); n > 0 && !bad; n-- {
			f.values = append(f.values, string(text()))
		}
		a.fields = append(a.fields, f)
	}
	if a.body = text(); bad || len(in) > 0 || a.status < http.StatusContinue || a.status < http.StatusOK && !a.gone {
		return nil, errAnswer
	}
	return a, nil
}

// applyTo makes the handler's changes to h.
func (a *answer) applyTo(h http.Header) {
	for _, f := range a.fields {
		if f.added {
			h[f.name] = append(h[f.name], f.values...)
		} else {
			h[f.name] = f.values
		}
	}
}
