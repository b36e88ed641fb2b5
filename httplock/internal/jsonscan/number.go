package jsonscan

import (
	"bytes"
	"slices"
	"strconv"
)

const (
	// maxDigits is the most digits that Lookup writes for a number.
	maxDigits = 40

	// maxZeros is the most zeros that a form spells out for an exponent. It covers every 64-bit
	// integer, and every number that JavaScript and Go write without one.
	maxZeros = 20
)

// A number is the exact value of a JSON number, in pieces of its token: its digits, as an
// integer, times ten to the power of exponent plus shift.
type number struct {
	negative        bool
	whole, fraction []byte // the digits. Together they neither start nor end with 0, so zero has none.
	negativePower   bool   // the sign of exponent
	exponent        []byte // as written, less sign and leading zeros. It may have millions of digits.
	shift           int64
}

func startsNumber(c byte) bool { return c == '-' || isDigit(c) }

func isDigit(c byte) bool { return '0' <= c && c <= '9' }

// isPlainInteger reports whether a number has no fraction and no exponent, and is not -0.
func isPlainInteger(token []byte) bool {
	_, rest := cutDigits(token[1:])
	return len(rest) == 0 && string(token) != "-0"
}

func cutDigits(text []byte) (digits, rest []byte) {
	n := 0
	for n < len(text) && isDigit(text[n]) {
		n++
	}
	return text[:n], text[n:]
}

func parseNumber(token []byte) (n number) {
	token, n.negative = bytes.CutPrefix(token, []byte("-"))
	n.whole, token = cutDigits(token)
	n.fraction, token = cutDigits(bytes.TrimPrefix(token, []byte(".")))
	if len(token) > 0 {
		n.negativePower, n.exponent = token[1] == '-', bytes.TrimLeft(token, "eE+-0")
	}

	n.fraction = bytes.TrimRight(n.fraction, "0")
	n.shift = -int64(len(n.fraction))
	switch {
	case len(n.fraction) == 0:
		significant := bytes.TrimRight(n.whole, "0")
		n.whole, n.shift = significant, int64(len(n.whole)-len(significant))
	case n.whole[0] == '0':
		n.whole, n.fraction = nil, bytes.TrimLeft(n.fraction, "0")
	}
	return n
}

func (n *number) digits() int64 { return int64(len(n.whole) + len(n.fraction)) }

// power returns exponent plus shift, or false if the exponent is too long for that to be safe.
func (n *number) power() (power int64, ok bool) {
	if len(n.exponent) > 18 {
		return 0, false
	}
	for _, digit := range n.exponent {
		power = 10*power + int64(digit-'0')
	}
	if n.negativePower {
		power = -power
	}
	return power + n.shift, true
}

// appendDigits appends the sign and the digits, with zeros before and after them.
func (n *number) appendDigits(out []byte, before, after int64) []byte {
	if n.negative {
		out = append(out, '-')
	}
	out = append(appendZeros(out, before), n.whole...)
	return appendZeros(append(out, n.fraction...), after)
}

func appendZeros(out []byte, count int64) []byte {
	for range count {
		out = append(out, '0')
	}
	return out
}

// appendNumber appends the one spelling of a number's value. A plain integer stays as it is, as
// in Canonical, so one that ends in over maxZeros zeros differs from its other spellings.
func appendNumber(out, token []byte) []byte {
	if isPlainInteger(token) {
		return append(out, token...)
	}
	n := parseNumber(token)
	switch power, ok := n.power(); {
	case n.digits() == 0:
		return append(out, '0')
	case !ok:
		return n.appendLongPower(append(n.appendDigits(out, 0, 0), 'e'))
	case 0 <= power && power <= maxZeros:
		return n.appendDigits(out, 0, power)
	default:
		return strconv.AppendInt(append(n.appendDigits(out, 0, 0), 'e'), power, 10)
	}
}

// appendLongPower appends exponent plus shift, where shift is too small to change the sign. It
// adds digit by digit, since math/big takes more than linear time to read and write decimals.
func (n *number) appendLongPower(out []byte) []byte {
	carry := n.shift
	if n.negativePower {
		out, carry = append(out, '-'), -carry
	}
	start := len(out)
	out = append(append(out, '0'), n.exponent...)
	for i := len(out) - 1; carry != 0; i-- {
		sum := int64(out[i]-'0') + carry
		digit := (sum%10 + 10) % 10
		out[i], carry = '0'+byte(digit), (sum-digit)/10
	}
	return append(out[:start], bytes.TrimLeft(out[start:], "0")...)
}

// decimal returns a number's value with no exponent and no needless zero. It reports false
// if that takes over maxDigits digits, unless the token is written so already as an integer.
func decimal(token []byte) ([]byte, bool) {
	if isPlainInteger(token) {
		return token, true
	}
	n := parseNumber(token)
	if n.digits() == 0 {
		return []byte("0"), true
	}
	power, ok := n.power()
	places, after := max(-power, 0), max(power, 0)
	before := max(places+1-n.digits(), 0)
	if !ok || before+n.digits()+after > maxDigits {
		return nil, false
	}
	out := n.appendDigits(nil, before, after)
	if places > 0 {
		out = slices.Insert(out, len(out)-int(places), '.')
	}
	return out, true
}
