// Package pattern turns "order:{id|int}" and a request's values into lock names.
package pattern

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/redlatch/redlatch/core"
)

// Source is where a placeholder's value comes from.
type Source string

// The sources, as patterns spell them.
const (
	Route  Source = ""
	Header Source = "header"
	Query  Source = "query"
	Cookie Source = "cookie"
	JSON   Source = "json"
	Form   Source = "form"
	Var    Source = "var"
	Field  Source = "field"
)

// The sources of each transport.
var (
	HTTP = []Source{Route, Header, Query, Cookie, JSON, Form, Var}
	RPC  = []Source{Field, Header, Var}
)

var nouns = map[Source]string{
	Route: "route parameter", Header: "header", Query: "query parameter",
	Cookie: "cookie", JSON: "JSON member", Form: "form field", Var: "value", Field: "field",
}

// Placeholder is one {source:key|filter}.
type Placeholder struct {
	Source  Source
	Key     string
	Path    []string // Key's steps, if the Source is JSON or Field
	filters []filter
}

// String names the placeholder for a client, as in `header "X-Tenant"`.
func (p *Placeholder) String() string { return fmt.Sprintf("%s %q", nouns[p.Source], p.Key) }

// Pattern is a parsed pattern: what stands between its colons.
type Pattern []part

type part struct {
	before, after string
	placeholder   *Placeholder

	// The placeholder's first so many arrays are those of the earlier part at sibling.
	sibling, shared int
}

// Parse reads a pattern that has only these sources.
func Parse(text string, sources []Source) (Pattern, error) {
	if text == "" {
		return nil, errors.New("it is empty")
	}
	parts := Pattern{{}}
	for {
		last := &parts[len(parts)-1]
		end := strings.IndexAny(text, ":{}")
		if end < 0 {
			end = len(text)
		}
		if last.placeholder == nil {
			last.before = text[:end]
		} else {
			last.after = text[:end]
		}
		if end == len(text) {
			parts.pair()
			return parts, nil
		}
		mark := text[end]
		text = text[end+1:]
		inside, rest, closed := strings.Cut(text, "}")
		switch {
		case mark == ':':
			parts = append(parts, part{})
		case mark == '}':
			return nil, errors.New(`a "}" closes nothing`)
		case !closed || strings.Contains(inside, "{"):
			return nil, errors.New(`a "{" is not closed`)
		case last.placeholder != nil:
			return nil, errors.New(`two placeholders need a ":" between them`)
		default:
			var err error
			last.placeholder, err = parsePlaceholder(inside, sources)
			if err != nil {
				return nil, fmt.Errorf("in {%s}: %w", inside, err)
			}
			text = rest
		}
	}
}

func parsePlaceholder(text string, sources []Source) (*Placeholder, error) {
	fields := strings.Split(text, "|")
	p := &Placeholder{Key: fields[0]}
	source, key, sourced := strings.Cut(fields[0], ":")
	if sourced {
		p.Source, p.Key = Source(source), key
	}
	if p.Source == JSON || p.Source == Field {
		p.Path = strings.Split(p.Key, ".")
	}
	switch {
	case sourced && source == "" || !slices.Contains(sources, p.Source):
		return nil, fmt.Errorf("unknown source %q; use %s", p.Source, spell(sources))
	case p.Key == "" || slices.Contains(p.Path, ""):
		return nil, errors.New("a name is empty")
	case p.Key != strings.TrimSpace(p.Key):
		return nil, errors.New("the name starts or ends with a space")
	case p.Source == Route && strings.HasSuffix(p.Key, "..."):
		return nil, errors.New(`write a wildcard's name without "..."`)
	}
	for _, name := range fields[1:] {
		if filters[name] == nil {
			return nil, fmt.Errorf("unknown filter %q; use int, uuid, lower or hash", name)
		}
		p.filters = append(p.filters, filters[name])
	}
	return p, nil
}

func spell(sources []Source) string {
	var words []string
	for _, source := range sources {
		if source != Route {
			words = append(words, string(source))
		}
	}
	return strings.Join(words[:len(words)-1], ", ") + " or " + words[len(words)-1]
}

// Placeholders yields them in their order.
func (p Pattern) Placeholders(yield func(*Placeholder) bool) {
	for _, part := range p {
		if part.placeholder != nil && !yield(part.placeholder) {
			return
		}
	}
}

// Shortest returns the shortest name that the pattern could give.
func (p Pattern) Shortest() string {
	texts := make([]string, len(p))
	for i, part := range p {
		texts[i] = part.before + part.after
		if part.placeholder != nil {
			texts[i] += "x"
		}
	}
	return core.Name(texts...)
}
