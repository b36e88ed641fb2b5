package core

import "strings"

const maxName = 1024

// Name joins parts with colons into a lock name. Every byte other than an ASCII
// letter, a digit or one of "-_.@" is written as %XX, so different parts never
// give one name and no part can choose a Cluster hash tag. Build names from
// users' input this way.
//
// Name("order", id) is the name that the middlewares give to "order:{id}".
func Name(parts ...string) string {
	const hex = "0123456789ABCDEF"
	name := make([]byte, 0, 64)
	for i, part := range parts {
		if i > 0 {
			name = append(name, ':')
		}
		for _, c := range []byte(part) {
			if 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-_.@", c) >= 0 {
				name = append(name, c)
			} else {
				name = append(name, '%', hex[c>>4], hex[c&15])
			}
		}
	}
	return string(name)
}

func checkName(name string) error {
	switch {
	case name == "":
		return because(ErrInvalid, "the name is empty")
	case len(name) > maxName:
		return because(ErrInvalid, "the name is over 1,024 bytes")
	case hasControl(name):
		return because(ErrInvalid, "the name contains a control byte; build it with Name")
	}
	return nil
}

func hasControl(s string) bool {
	for _, c := range []byte(s) {
		if c < ' ' || c == 0x7f {
			return true
		}
	}
	return false
}
