package pattern

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"
)

// A filter gives every spelling of one resource the same text. What it returns
// ends up in keys, so it is a stored format.
type filter func(string) (string, error)

var filters = map[string]filter{
	"int": func(value string) (string, error) {
		digits, negative := strings.CutPrefix(value, "-")
		if !negative {
			digits = strings.TrimPrefix(digits, "+")
		}
		if digits == "" || strings.Trim(digits, "0123456789") != "" {
			return "", errors.New("is not an integer")
		}
		if digits = strings.TrimLeft(digits, "0"); digits == "" {
			return "0", nil
		}
		if negative {
			return "-" + digits, nil
		}
		return digits, nil
	},
	"uuid": func(value string) (string, error) {
		id, err := uuid.Parse(value)
		if err != nil || uuid.Validate(value) != nil { // Parse does not look at the braces
			return "", errors.New("is not a UUID")
		}
		return id.String(), nil
	},
	"lower": func(value string) (string, error) {
		if !utf8.ValidString(value) {
			return "", errors.New("is not UTF-8")
		}
		return strings.ToLower(value), nil
	},
	"hash": func(value string) (string, error) {
		sum := sha256.Sum256([]byte(value))
		return hex.EncodeToString(sum[:]), nil
	},
}
