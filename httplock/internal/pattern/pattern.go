// Package pattern turns "order:{id|int}" and a request's values into a lock name.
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
	Var    Source = "var"
)

var nouns = map[Source]string{
	Route: "route parameter", Header: "header", Query: "query parameter",
	Cookie: "cookie", JSON: "JSON member", Var: "value",
}

// Placeholder is one {source:key|filter}.
type Placeholder struct {
	Source  Source
	Key     string
	filters []filter
}

// String names the placeholder for a client, as in `header "X-Tenant"`.
func (p *Placeholder) String() string { return fmt.Sprintf("%s %q", nouns[p.Source], p.Key) }

// Pattern is a parsed pattern: what stands between its colons.
type Pattern []part

type part struct {
	before, after string
	placeholder   *Placeholder
}

// Parse reads a pattern.
func Parse(text string) (Pattern, error) {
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
			last.placeholder, err = parsePlaceholder(inside)
			if err != nil {
				return nil, fmt.Errorf("in {%s}: %w", inside, err)
			}
			text = rest
		}
	}
}

func parsePlaceholder(text string) (*Placeholder, error) {
	fields := strings.Split(text, "|")
	p := &Placeholder{Key: fields[0]}
	if source, key, found := strings.Cut(fields[0], ":"); found {
		p.Source, p.Key = Source(source), key
		if source == "" || nouns[p.Source] == "" {
			return nil, fmt.Errorf("unknown source %q; use header, query, cookie, json or var", source)
		}
	}
	switch {
	case p.Key == "" || p.Source == JSON && slices.Contains(strings.Split(p.Key, "."), ""):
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

// Uses reports whether a placeholder has this source.
func (p Pattern) Uses(source Source) bool {
	return slices.ContainsFunc(p, func(part part) bool { return part.placeholder != nil && part.placeholder.Source == source })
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

// maxValue is the longest name, so that a huge value is refused before it is escaped.
const maxValue = 1024

// Name builds the name from the values that lookup gives. An error, lookup's
// included, is a sentence about the placeholder.
func (p Pattern) Name(lookup func(*Placeholder) (string, error)) (string, error) {
	texts := make([]string, 0, 8)
	for _, part := range p {
		var value string
		if ph := part.placeholder; ph != nil {
			var err error
			value, err = lookup(ph)
			if err == nil {
				value, err = ph.apply(value)
			}
			if err != nil {
				return "", fmt.Errorf("%s %w", ph, err)
			}
		}
		texts = append(texts, part.before+value+part.after)
	}
	return core.Name(texts...), nil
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
