package pattern

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/core"
)

// MaxNames is the most names that a request may ask for.
const MaxNames = 1000

// ErrTooMany ends a sentence that starts with "The".
var ErrTooMany = errors.New("request names over 1,000 resources")

// maxValue is the longest name, so that a huge value is refused before it is escaped.
const maxValue = 1024

// Each is the step of a path that stands for every item of an array.
const Each = "*"

// The errors of a lookup end a sentence that starts with the placeholder.
var (
	ErrMissing      = errors.New("is missing")
	ErrAmbiguous    = errors.New("is given more than once with different values")
	ErrTooManyItems = errors.New("is in over 1,000 items")
)

// A Value is one that a placeholder has, and where it was found. Only a path with [Each] has several.
type Value struct {
	Value string
	Items []int // for each such step, the item's index
}

// Only returns the one value that all of values agree on.
func Only(values []string) (string, error) {
	if len(values) == 0 {
		return "", ErrMissing
	}
	if slices.ContainsFunc(values, func(value string) bool { return value != values[0] }) {
		return "", ErrAmbiguous
	}
	return values[0], nil
}

// A List is the patterns of one middleware.
type List []Pattern

// Names returns those that [Pattern.Names] gives for any of them, each once.
func (l List) Names(lookup func(*Placeholder) ([]Value, error)) (names []string, _ error) {
	for _, p := range l {
		more, err := p.Names(lookup)
		if err != nil {
			return nil, err
		}
		names = append(names, more...)
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if len(names) > MaxNames {
		return nil, ErrTooMany
	}
	return names, nil
}

// Shortest returns the shortest name that each could give.
func (l List) Shortest() (names []string) {
	for _, p := range l {
		names = append(names, p.Shortest())
	}
	return names
}

// Placeholders yields those of all patterns.
func (l List) Placeholders(yield func(*Placeholder) bool) {
	for _, p := range l {
		for placeholder := range p.Placeholders {
			if !yield(placeholder) {
				return
			}
		}
	}
}

// A row is a name in the making: a value for each part so far.
type row []Value

// Names builds the names from the values that lookup gives, which are at least one. An
// error, lookup's included, ends a sentence that starts with "The".
//
// Placeholders that go through one array take their values from one item. Any others are
// combined in every way.
func (p Pattern) Names(lookup func(*Placeholder) ([]Value, error)) ([]string, error) {
	rows := []row{make(row, 0, len(p))}
	for _, part := range p {
		values := literal
		if ph := part.placeholder; ph != nil {
			var err error
			values, err = ph.values(lookup)
			if err != nil {
				return nil, fmt.Errorf("%s %w", ph, err)
			}
		}
		rows = part.extend(rows, values)
		if len(rows) > MaxNames {
			return nil, ErrTooMany
		}
	}
	names, texts := make([]string, len(rows)), make([]string, 0, 8)
	for i, r := range rows {
		texts = texts[:0]
		for j, part := range p {
			texts = append(texts, part.before+r[j].Value+part.after)
		}
		names[i] = core.Name(texts...)
	}
	return names, nil
}

// literal is what a part without a placeholder has. It is never changed.
var literal = []Value{{}}

// extend gives each row each value that fits it. It stops once there are too many.
func (p part) extend(rows []row, values []Value) (longer []row) {
	if len(values) == 1 { // then each array on its path has one item, so it fits all
		for i := range rows {
			rows[i] = append(rows[i], values[0])
		}
		return rows
	}
	for _, r := range rows {
		for _, value := range values {
			if p.shared == 0 || slices.Equal(r[p.sibling].Items[:p.shared], value.Items[:p.shared]) {
				longer = append(longer, append(slices.Clip(r), value))
			}
		}
		if len(longer) > MaxNames {
			break
		}
	}
	return longer
}

// pair gives each part the earlier one with which it shares the most arrays.
func (p Pattern) pair() {
	for i := range p {
		for j := range i {
			if n := sharedArrays(p[i].placeholder, p[j].placeholder); n > p[i].shared {
				p[i].sibling, p[i].shared = j, n
			}
		}
	}
}

// sharedArrays counts the "*" steps that two paths take before they part.
func sharedArrays(a, b *Placeholder) (n int) {
	if a == nil || b == nil {
		return 0
	}
	for i := 0; i < min(len(a.Path), len(b.Path)) && strings.EqualFold(a.Path[i], b.Path[i]); i++ {
		if a.Path[i] == Each {
			n++
		}
	}
	return n
}

func (p *Placeholder) values(lookup func(*Placeholder) ([]Value, error)) ([]Value, error) {
	values, err := lookup(p)
	for i := 0; i < len(values) && err == nil; i++ {
		values[i].Value, err = p.apply(values[i].Value)
	}
	return values, err
}

func (p *Placeholder) apply(value string) (_ string, err error) {
	if value == "" {
		return "", errors.New("is empty")
	}
	for _, filter := range p.filters {
		value, err = filter(value)
		if err != nil {
			return "", err
		}
	}
	if len(value) > maxValue {
		return "", errors.New("is too long")
	}
	return value, nil
}
