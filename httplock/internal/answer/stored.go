// Package answer records a handler's response as it passes, and has the format in which that is stored.
package answer

import (
	"encoding/binary"
	"errors"
	"net/http"
)

const version = 1

var errCorrupt = errors.New("the stored answer is corrupt or of an unknown version")

// Stored is a response as a record has it. docs/storage.md has the format.
type Stored struct {
	Status int
	Gone   bool // there is no body to replay
	fields []field
	Body   []byte
}

// field is what a handler did to one header.
type field struct {
	name   string
	added  bool // to what middleware further out had set, not in its place
	values []string
}

// Encode returns the result for a record.
func (a *Stored) Encode() []byte {
	out := append(make([]byte, 0, 128+len(a.Body)), version)
	number := func(n int) { out = binary.AppendUvarint(out, uint64(n)) }
	text := func(s string) { number(len(s)); out = append(out, s...) }
	flag := func(set bool) {
		if set {
			number(1)
		} else {
			number(0)
		}
	}
	number(a.Status)
	flag(a.Gone)
	number(len(a.fields))
	for _, f := range a.fields {
		text(f.name)
		flag(f.added)
		number(len(f.values))
		for _, value := range f.values {
			text(value)
		}
	}
	number(len(a.Body))
	return append(out, a.Body...)
}

// Decode reads what Encode has written.
func Decode(stored []byte) (*Stored, error) {
	d := decoder{rest: stored}
	if d.number(version) != version {
		return nil, errCorrupt
	}
	a := &Stored{Status: d.number(999), Gone: d.flag()}
	for n := d.count(); n > 0 && !d.bad; n-- {
		f := field{name: string(d.text()), added: d.flag()}
		for n := d.count(); n > 0 && !d.bad; n-- {
			f.values = append(f.values, string(d.text()))
		}
		a.fields = append(a.fields, f)
	}
	a.Body = d.text()
	upgrade := a.Status >= http.StatusContinue && a.Gone
	if d.bad || len(d.rest) > 0 || a.Status < http.StatusOK && !upgrade {
		return nil, errCorrupt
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
