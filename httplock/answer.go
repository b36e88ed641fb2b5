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
		if set {
			number(1)
		} else {
			number(0)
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

func decodeAnswer(stored []byte) (*answer, error) {
	d := decoder{rest: stored}
	if d.number(answerVersion) != answerVersion {
		return nil, errAnswer
	}
	a := &answer{status: d.number(999), gone: d.flag()}
	for n := d.count(); n > 0 && !d.bad; n-- {
		f := field{name: string(d.text()), added: d.flag()}
		for n := d.count(); n > 0 && !d.bad; n-- {
			f.values = append(f.values, string(d.text()))
		}
		a.fields = append(a.fields, f)
	}
	a.body = d.text()
	upgrade := a.status >= http.StatusContinue && a.gone
	if d.bad || len(d.rest) > 0 || a.status < http.StatusOK && !upgrade {
		return nil, errAnswer
	}
	return a, nil
}

// A decoder reads a stored answer. After its first failure it is bad, and gives
// only zero values.
type decoder struct {
	rest []byte
	bad  bool
}

func (d *decoder) number(most int) int {
	n, size := binary.Uvarint(d.rest)
	if d.bad || size <= 0 || n > uint64(most) {
		d.bad = true
		return 0
	}
	d.rest = d.rest[size:]
	return int(n)
}

func (d *decoder) flag() bool { return d.number(1) == 1 }

// count reads how many items follow. Each takes a byte at least.
func (d *decoder) count() int { return d.number(len(d.rest)) }

func (d *decoder) text() []byte {
	n := d.count()
	if d.bad || n > len(d.rest) {
		d.bad = true
		return nil
	}
	text := d.rest[:n]
	d.rest = d.rest[n:]
	return text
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
