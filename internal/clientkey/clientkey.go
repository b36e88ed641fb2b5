// Package clientkey reads the idempotency key that a client has sent.
package clientkey

import (
	"net/url"
	"regexp"
	"strings"
	"unicode/utf8"
)

const maxKey = 255

// Parse returns the idempotency key that a header's lines agree on.
func Parse(lines []string) (key string, ok bool) {
	for i, line := range lines {
		next, ok := parseKeyLine(strings.Trim(line, " \t"))
		if !ok || i > 0 && next != key {
			return "", false
		}
		key = next
	}
	return key, strings.Trim(key, " ") != "" && len(key) <= maxKey
}

// parseKeyLine reads an RFC 9651 string, whose parameters it ignores, or the bare text that most clients send.
func parseKeyLine(line string) (string, bool) {
	if !strings.HasPrefix(line, `"`) {
		return line, Visible(line)
	}
	var key []byte
	for i := 1; i < len(line) && len(key) <= maxKey; i++ {
		switch c := line[i]; {
		case c == '"':
			return string(key), areParameters(line[i+1:])
		case c == '\\':
			i++
			if i == len(line) || line[i] != '"' && line[i] != '\\' {
				return "", false
			}
		case c < ' ' || c > '~':
			return "", false
		}
		key = append(key, line[i])
	}
	return "", false
}

// parameter matches the RFC 9651 parameter that a text starts with.
var parameter = regexp.MustCompile(`^; *[a-z*][a-z0-9_.*-]*(?:=(?:` + strings.Join([]string{
	`-?\d{1,12}\.\d{1,3}`,               // a decimal
	`@?-?\d{1,15}`,                      // a date or an integer
	`"(?:[ !#-\[\]-~]|\\["\\])*"`,       // a string
	`[A-Za-z*][\w!#$%&'*+.^\x60|~:/-]*`, // a token
	`:(?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}={0,2}|[A-Za-z\d+/]{3}=?)?:`, // bytes, in base64
	`\?[01]`,                          // a boolean
	`%"((?:[ !#$&-~]|%[\da-f]{2})*)"`, // a display string, whose text is captured
}, "|") + `))?`)

// areParameters reports whether text is nothing but well-formed parameters.
func areParameters(text string) bool {
	for text != "" {
		match := parameter.FindStringSubmatch(text)
		if match == nil {
			return false
		}
		if display, _ := url.PathUnescape(match[1]); !utf8.ValidString(display) {
			return false
		}
		text = text[len(match[0]):]
	}
	return true
}

// Visible reports whether s is a run of visible ASCII.
func Visible(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(c rune) bool { return c <= ' ' || c > '~' })
}
