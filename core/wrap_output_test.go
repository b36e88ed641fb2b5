package core_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core"
)

type (
	unexported struct{ cents int }
	Public     struct{ Cents int }
	public     struct{ Cents int }

	writeOnly struct{ cents int } // it has no way back from its JSON
	password  string              // its JSON is a mask
	pin       []byte              // so is this one's

	// price's JSON lacks the currency.
	price struct {
		cents    int
		currency string
	}

	// decimal's JSON lacks trailing zeros, which its Equal ignores.
	decimal struct{ digits string }

	// stamp's JSON is its time.
	stamp struct {
		At   time.Time
		Note string
	}

	instant time.Time

	// parent's JSON is its name, and it points to itself.
	parent struct {
		Name string
		Root *parent
	}

	// byID has an Equal that is not about its contents.
	byID struct {
		ID   int
		More any
	}
)

func (o writeOnly) MarshalJSON() ([]byte, error) { return json.Marshal(Public{o.cents}) }
func (password) MarshalText() ([]byte, error)    { return []byte("***"), nil }
func (pin) MarshalJSON() ([]byte, error)         { return []byte(`"AAAA"`), nil }
func (p price) MarshalJSON() ([]byte, error)     { return json.Marshal(p.cents) }
func (p *price) UnmarshalJSON(b []byte) error    { return json.Unmarshal(b, &p.cents) }
func (d decimal) String() string                 { return strings.TrimRight(d.digits, "0") }
func (d decimal) Equal(other decimal) bool       { return d.String() == other.String() }
func (d decimal) MarshalText() ([]byte, error)   { return []byte(d.String()), nil }
func (d *decimal) UnmarshalText(b []byte) error  { d.digits = string(b); return nil }
func (s stamp) MarshalText() ([]byte, error)     { return s.At.MarshalText() }
func (s *stamp) UnmarshalText(b []byte) error    { return s.At.UnmarshalText(b) }
func (i instant) MarshalText() ([]byte, error)   { return time.Time(i).MarshalText() }
func (i *instant) UnmarshalText(b []byte) error  { return (*time.Time)(i).UnmarshalText(b) }
func (p *parent) MarshalText() ([]byte, error)   { return []byte(p.Name), nil }
func (p *parent) UnmarshalText(b []byte) error   { p.Name, p.Root = string(b), p; return nil }
func (b byID) Equal(other byID) bool             { return b.ID == other.ID }

// An output tries a WrapOnce twice, and says how that went.
type output func(l *core.Locker, key string) string

func returning[Out any](out Out) output {
	return func(l *core.Locker, key string) string {
		runs := 0
		call := core.WrapOnce(l, func(int) string { return key }, func(context.Context, int) (Out, error) { runs++; return out, nil })
		_, first := call(bg, 0)
		replay, second := call(bg, 0)
		both := func(want error) bool { return errors.Is(first, want) && errors.Is(second, want) }
		want, _ := json.Marshal(&out)
		got, _ := json.Marshal(&replay)
		switch {
		case runs == 0 && both(core.ErrInvalid):
			return "invalid"
		case runs == 1 && both(core.ErrOutcomeUnknown):
			return "unknown"
		case runs == 1 && both(nil) && string(got) == string(want):
			return "replayed"
		}
		return fmt.Sprintf("%d runs, %v, then %s and %v", runs, first, got, second)
	}
}

func (w *world) eachOutputIs(want string, outputs map[string]output) {
	w.Helper()
	l := w.locker()
	for name, try := range outputs {
		if got := try(l, strconv.Quote(name)); got != want {
			w.Errorf("%s: got %s, want %s", name, got, want)
		}
	}
}

func TestWrapOnceRefusesAnOutputTypeThatHidesAField(t *testing.T) {
	w := standalone(t)
	w.eachOutputIs("invalid", map[string]output{
		"unexported":       returning(unexported{1}),
		"behind a pointer": returning(&unexported{1}),
		"in a list":        returning([]unexported{{1}}),
		"in a map":         returning(map[string]*unexported{"a": {1}}),
		"no way back":      returning(writeOnly{1}),
		"shadowed": returning(struct {
			Public
			Cents string
		}{Public{1}, "a"}),
	})
	w.empty()
}

func TestWrapOnceFailsFromTheFirstCallIfAReplayWouldDiffer(t *testing.T) {
	standalone(t).eachOutputIs("unknown", map[string]output{
		"an int in any":          returning[any](1),
		"a struct in any":        returning[any](Public{1}),
		"a hidden field in any":  returning[any](unexported{1}),
		"a nil pointer in any":   returning[any]((*int)(nil)),
		"deep in any":            returning(map[string][]any{"a": {"b", int64(1<<53 + 1)}}),
		"an error":               returning(struct{ Err error }{io.EOF}),
		"NaN":                    returning(math.NaN()),
		"not UTF-8":              returning("M\xfcller"),
		"not UTF-8 in a key":     returning(map[string]int{"\xfc": 1}),
		"a pointer to nil":       returning(new([]int)),
		"masked text":            returning(password("secret")),
		"masked bytes":           returning(pin("1234")),
		"a lost private field":   returning(price{1, "EUR"}),
		"a lost exported field":  returning(stamp{time.Now(), "note"}),
		"lost precision":         returning(big.NewFloat(0.1)),
		"an offset with seconds": returning(time.Now().In(time.FixedZone("", 3601))),
		"a lenient Equal":        returning(byID{1, 1}),
		"embedded": returning(struct {
			byID
		}{byID{1, 1}}),
	})
}

func TestWrapOnceReplaysOrdinaryOutputs(t *testing.T) {
	now, root := time.Now(), &parent{Name: "root"}
	root.Root = root
	standalone(t).eachOutputIs("replayed", map[string]output{
		"nothing":          returning(struct{}{}),
		"nil":              returning((*Public)(nil)),
		"pointers":         returning([]**Public{new(&Public{1}), nil}),
		"numbers":          returning([2]uint64{math.MaxUint64}),
		"a float":          returning(float32(0.1)),
		"text":             returning("<é\u2028\x00>"),
		"bytes":            returning([]byte{0xff}),
		"what JSON has":    returning[any](map[string]any{"a": []any{1.5, "b", true, nil}}),
		"no error":         returning(struct{ Err error }{}),
		"embedded":         returning(struct{ public }{public{1}}),
		"times":            returning([]time.Time{{}, now, now.UTC(), now.In(time.FixedZone("CET", 3600))}),
		"an embedded time": returning(struct{ time.Time }{now}),
		"a kind of time":   returning(instant(now)),
		"that, embedded":   returning(struct{ stamp }{stamp{At: now}}),
		"a time within":    returning(stamp{At: now}),
		"times in a map":   returning(map[time.Time]time.Time{now: now}),
		"a big.Int":        returning(struct{ N big.Int }{*new(big.Int).Sub(big.NewInt(1), big.NewInt(1))}),
		"a big.Rat":        returning(map[int]*big.Rat{1: big.NewRat(4, 2), 2: {}}),
		"a decimal":        returning(map[string]decimal{"a": {"1.50"}}),
		"private fields":   returning(price{cents: 1}),
		"raw JSON":         returning([]json.RawMessage{nil, []byte(`{ "a": "<b>" }`)}),
		"an IP":            returning(net.IP{192, 0, 2, 1}),
		"an address":       returning(netip.MustParseAddr("2001:db8::1")),
		"a UUID":           returning(uuid.New()),
		"a cycle":          returning(root),
		"empty": returning(struct {
			List []int           `json:",omitempty"`
			Map  map[string]int  `json:",omitempty"`
			Raw  json.RawMessage `json:",omitempty"`
		}{[]int{}, map[string]int{}, json.RawMessage{}}),
		"left out on purpose": returning(struct {
			Trace unexported `json:"-"`
			Cents int
		}{unexported{1}, 1}),
	})
}
