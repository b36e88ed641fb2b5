package httplock

import "strings"

const maxKey = 255

// parseKey returns the idempotency key that a header's lines agree on.
func parseKey(lines []string) (key string, ok bool) {
	for i, line := range lines {
		next, ok := parseKeyLine(strings.Trim(line, " \t"))
		if !ok || i > 0 && next != key {
			return "", false
		}
		key = next
	}
	return key, strings.Trim(key, " ") != "" && len(key) <= maxKey
}

// parseKeyLine reads an RFC 9651 string, or the bare text that most clients send.
func parseKeyLine(line string) (string, bool) {
	if !strings.HasPrefix(line, `"`) {
		return line, visible(line)
	}
	var key []byte
	for i := 1; i < len(line) && len(key) <= maxKey; i++ {
		switch c := line[i]; {
		case c == '"':
			return string(key), i == len(line)-1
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

// visible reports whether s is a run of visible ASCII.
func visible(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(c rune) bool { return c <= ' ' || c > '~' })
}
