package jsonscan

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"math/bits"
	"slices"
	"unicode/utf8"
)

const (
	// An object's form is replaced by its hash once it is longer than this, so that
	// no byte is copied once for each level above it.
	maxInline = 64

	// No form is longer than this many times its document. That of `1e20,` has 22 bytes.
	maxGrowth = 6

	// A longer document's form is measured first, since a slice that grows is held twice.
	largeDocument = 64 << 10
)

// Canonical returns bytes that are equal for two documents if they differ only
// in spacing, member order and string escapes. It reports false for invalid
// JSON, and for members repeated in any letter case, whose order matters.
//
// The form is part of a stored format: see docs/storage.md.
func Canonical(doc []byte) ([]byte, bool) { return canonical(doc, false) }

// CanonicalByValue is [Canonical], except that numbers count by their exact value, and
// that members which are repeated in any letter case keep their order among themselves.
func CanonicalByValue(doc []byte) ([]byte, bool) { return canonical(doc, true) }

func canonical(doc []byte, byValue bool) ([]byte, bool) {
	if !json.Valid(doc) {
		return nil, false
	}
	// But for numbers by value, no form gains more than a malformed string of one byte: with its
	// comma, it goes from four bytes to five. No member is shorter than the five bytes of `"":0,`.
	formSize, members := len(doc)+len(doc)/4+8, min(bytes.Count(doc, []byte(":")), len(doc)/5)
	if byValue && len(doc) > largeDocument {
		formSize, members = roomByValue(doc)
	}
	c := canonicalizer{
		scanner: scanner{doc: doc}, byValue: byValue, out: make([]byte, 0, formSize),
		members: make([]member, 0, members), placeMask: 1<<(bits.Len64(maxGrowth*uint64(len(doc)))+1) - 1,
	}
	ok := c.document()
	return c.out, ok
}

// roomByValue returns the most bytes and members that CanonicalByValue needs for a document.
func roomByValue(doc []byte) (formSize, members int) {
	var literal []byte
	for s, end := (scanner{doc: doc}), len(bytes.TrimRight(doc, " \t\r\n")); s.at < end; {
		switch token := s.token(); token[0] {
		case '{', '}', '[', ']':
			formSize++
		case '"':
			formSize += len(token) + 2 + len(token)/128 // with its kind and length
			if s.colonFollows() {
				members++
			}
		default:
			literal = appendLiteral(literal[:0], token, true)
			formSize += len(literal)
		}
	}
	return formSize + 8, members // a long exponent takes a spare digit while it is added to
}

// A canonicalizer writes forms in the document's order, and rewrites an object's when
// that closes. It does not recurse, since a deep stack is memory too.
type canonicalizer struct {
	scanner
	byValue   bool
	out       []byte
	members   []member // of the objects that are open, innermost last
	placeMask member   // the bits of a member that say where it is
}

// A member is packed into one word, as it may be a mere five bytes of the document. From
// the lowest bit up it has: whether it is its object's first, where its form starts in out,
// and as much as fits of the start of its folded name, which settles most comparisons.
type member uint64

const firstMember member = 1

func (c *canonicalizer) document() bool {
	var previous byte
	for depth := 0; depth > 0 || previous == 0; {
		token := c.token()
		switch token[0] {
		case '{', '[':
			depth++
			c.out = append(c.out, token[0])
		case '}', ']':
			depth--
			if token[0] == ']' || previous == '{' {
				c.out = append(c.out, token[0])
			} else if !c.closeObject() {
				return false
			}
		case '"':
			if c.colonFollows() {
				c.addMember(textOf(token), previous == '{')
			}
			c.out = appendText(c.out, token)
		default:
			c.out = appendLiteral(c.out, token, c.byValue)
		}
		previous = token[0]
	}
	return true
}

func appendLiteral(out, token []byte, byValue bool) []byte {
	if byValue && startsNumber(token[0]) {
		return append(appendNumber(out, token), ',')
	}
	return append(append(out, token...), ',')
}

// appendText appends a string's form. Decoding turns every malformed character into
// U+FFFD, so a string that has one is written as it came.
func appendText(out, token []byte) []byte {
	t := textOf(token)
	if t.verbatim() {
		return append(binary.AppendUvarint(append(out, '"'), uint64(len(t.rest))), t.rest...)
	}
	length, malformed := measure(t)
	if malformed {
		return append(binary.AppendUvarint(append(out, '!'), uint64(len(token))), token...)
	}
	out = binary.AppendUvarint(append(out, '"'), uint64(length))
	for t.more() {
		out = utf8.AppendRune(out, t.next())
	}
	return out
}

// addMember notes a member whose form is about to be written.
func (c *canonicalizer) addMember(name text, first bool) {
	var lead [8 + utf8.UTFMax]byte
	for folded := lead[:0]; name.more() && len(folded) < 8; {
		folded = utf8.AppendRune(folded, fold(name.next()))
	}
	m := member(binary.BigEndian.Uint64(lead[:]))&^c.placeMask | member(len(c.out))<<1
	if first {
		m |= firstMember
	}
	c.members = append(c.members, m)
}

func (c *canonicalizer) start(m member) int { return int(m & c.placeMask >> 1) }

// closeObject sorts the innermost object, which is not empty. It reports false if a
// name is repeated, unless byValue is set.
func (c *canonicalizer) closeObject() bool {
	first := len(c.members) - 1
	for c.members[first]&firstMember == 0 {
		first--
	}
	members := c.members[first:]
	c.members = c.members[:first]
	brace := c.start(members[0]) - 1

	slices.SortFunc(members, func(a, b member) int { return cmp.Or(c.compare(a, b), cmp.Compare(a, b)) }) // by name, then place
	for i := 1; !c.byValue && i < len(members); i++ {
		if c.compare(members[i-1], members[i]) == 0 {
			return false
		}
	}
	var scratch [maxInline]byte
	form := scratch[:0]
	if len(c.out)-brace+len("}") > maxInline {
		form = c.appendHashed(form, members)
	} else {
		form = c.appendInline(form, members)
	}
	c.out = append(c.out[:brace], form...)
	return true
}

func (c *canonicalizer) appendInline(form []byte, members []member) []byte {
	form = append(form, '{')
	for _, m := range members {
		form = append(form, c.formOf(m)...)
	}
	return append(form, '}')
}

func (c *canonicalizer) appendHashed(form []byte, members []member) []byte {
	hash := sha256.New()
	hash.Write([]byte("{"))
	for _, m := range members {
		hash.Write(c.formOf(m))
	}
	hash.Write([]byte("}"))
	return hash.Sum(append(form, '#'))
}

func (c *canonicalizer) compare(a, b member) int {
	if (a^b)&^c.placeMask != 0 {
		return cmp.Compare(a, b)
	}
	return compareFolded(c.nameOf(a), c.nameOf(b))
}

func (c *canonicalizer) nameOf(m member) text {
	form := c.out[c.start(m):]
	name, _ := cutText(form)
	if form[0] == '!' {
		return textOf(name)
	}
	return text{rest: name}
}

// formOf returns a member's name and value. Finding their end costs no more in all than
// writing them did, since what an object passes to the level above is short.
func (c *canonicalizer) formOf(m member) []byte {
	form := c.out[c.start(m):]
	_, value := cutText(form)
	return form[:len(form)-len(skipForm(value))]
}

// cutText splits the form of a string, less its kind and length, from what follows it.
func cutText(forms []byte) (content, rest []byte) {
	length, size := binary.Uvarint(forms[1:])
	rest = forms[1+size:]
	return rest[:length], rest[length:]
}

// skipForm returns what follows the form of one value.
func skipForm(forms []byte) []byte {
	for depth := 0; ; {
		switch forms[0] {
		case '{', '[':
			depth, forms = depth+1, forms[1:]
		case '}', ']':
			depth, forms = depth-1, forms[1:]
		case '"', '!':
			_, forms = cutText(forms)
		case '#':
			forms = forms[1+sha256.Size:]
		default:
			forms = forms[bytes.IndexByte(forms, ',')+1:]
		}
		if depth == 0 {
			return forms
		}
	}
}
