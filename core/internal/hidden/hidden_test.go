package hidden

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"strings"
	"testing"
	"time"
)

type (
	secret struct{ cents int }
	Open   struct{ Cents int }
	open   struct{ Cents int }
	Other  struct{ Cents int }
	tree   struct {
		Left *tree
		Kids []tree
		More map[string]tree
	}
	Chain struct {
		*Chain
		Cents int
	}
	Stamped struct {
		time.Time
		Cents int
	}
	money struct{ cents int }
	ring  struct {
		Back *ring `json:",omitzero"`
		More any
	}
)

func (*ring) IsZero() bool { return true }

type euros struct {
	Open
	Cents int `json:"€"` // JSON ignores such a name
}

func (m money) MarshalJSON() ([]byte, error) { return json.Marshal(m.cents) }

func problem[T any](value T) string {
	if _, err := Marshal(&value); err != nil {
		return err.Error()
	}
	return ""
}

func TestWhatIsWhole(t *testing.T) {
	for name, got := range map[string]string{
		"a string":            problem("é"),
		"a true U+FFFD":       problem([]string{"\uFFFD", `\ufffd`}),
		"bytes":               problem([]byte{0xff}),
		"nil":                 problem[any](nil),
		"a recursive type":    problem(tree{Left: &tree{}}),
		"an embedded struct":  problem(struct{ open }{}),
		"an embedded pointer": problem(struct{ *Open }{}),
		"own encodings":       problem(map[netip.Addr][]any{{}: {money{1}, time.Now(), big.NewInt(1), json.RawMessage("1")}}),
		"a pointer's method":  problem(struct{ N big.Int }{}),
		"an embedded time":    problem(struct{ time.Time }{}),
		"a tag": problem(struct {
			Trace  secret `json:"-"`
			_      int
			noCopy struct{}
		}{}),
	} {
		if got != "" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestWhatIsHidden(t *testing.T) {
	loop := &tree{}
	loop.Left = loop
	unseen := &ring{}
	unseen.Back = unseen
	for name, c := range map[string]struct{ got, want string }{
		"unexported":       {problem(secret{1}), "field cents"},
		"behind nil":       {problem(struct{ S *secret }{}), "field cents"},
		"in an empty list": {problem([]secret{}), "field cents"},
		"in an empty map":  {problem(map[string]*secret{}), "field cents"},
		"in an interface":  {problem(map[string]any{"a": []any{1, secret{1}}}), "field cents"},
		"embedded":         {problem(struct{ secret }{}), "field cents"},
		"not addressable":  {problem(map[string]big.Int{}), "big.Int"},
		"beside a time":    {problem(Stamped{}), "embeds time.Time"},
		"that, embedded":   {problem(struct{ Stamped }{}), "embeds time.Time"},
		"embeds itself":    {problem(Chain{}), "two have the name"},
		"a cycle":          {problem(loop), "cycle"},
		"an omitted cycle": {problem(unseen), "cycle"},
		"an unusable tag":  {problem(euros{}), `two have the name "Cents"`},
		"not UTF-8":        {problem([]string{"\xff"}), "UTF-8"},
		"in a key":         {problem(map[string]int{"\xff": 1}), "UTF-8"},
		"in a later item":  {problem([]struct{ V any }{{1}, {secret{1}}}), "field cents"},
		"later text":       {problem([]struct{ S []string }{{}, {[]string{"\uFFFD", "\xff"}}}), "UTF-8"},
		"quoted text": {problem(struct {
			S string `json:",string"`
		}{"\xff"}), "UTF-8"},
		"a key's own": {problem(map[Stamped]int{{}: 1}), "embeds time.Time"},
		"addressable once": {problem(struct {
			List []big.Int
			Map  map[int]big.Int
		}{Map: map[int]big.Int{1: {}}}), "big.Int"},
		"two of one name": {problem(struct {
			Open
			Other
		}{}), `two have the name "Cents"`},
		"shadowed by nothing": {problem(struct {
			Open
			Cents struct{}
		}{}), `two have the name "Cents"`},
		"shadowed by a tag": {problem(struct {
			Open
			Amount int `json:"Cents,omitempty"`
		}{}), `two have the name "Cents"`},
	} {
		if !strings.Contains(c.got, c.want) {
			t.Errorf("%s: got %q, want %q", name, c.got, c.want)
		}
	}
}
