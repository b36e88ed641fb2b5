package core_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/redlatch/redlatch/core"
)

type payment struct {
	ID    string
	Cents float64
	Trace string `json:"-"`
}

func (p payment) key() string { return core.Name("pay", p.ID) }

type receipt struct {
	Run  int
	Rate float64
}

func TestWrapOnce(t *testing.T) {
	w := standalone(t)
	runs, declined := 0, errors.New("declined")
	pay := core.WrapOnce(w.locker(), payment.key, func(ctx context.Context, p payment) (*receipt, error) {
		runs++
		if p.Cents < 0 {
			core.NothingDone(ctx)
			return nil, declined
		}
		return &receipt{runs, 100 / p.Cents}, nil
	})
	for _, trace := range []string{"first", "retry"} {
		equal(w, *must(pay(bg, payment{"1", 50, trace}))(w), receipt{1, 2})
	}
	w.is(errOf(pay(bg, payment{"1", 51, ""})), core.ErrMismatch)
	w.is(errOf(pay(bg, payment{"2", math.NaN(), ""})), core.ErrInvalid)
	for range 2 {
		w.is(errOf(pay(bg, payment{"3", -1, ""})), declined)
	}
	equal(w, runs, 3)

	unencodable, err := pay(bg, payment{"4", 0, ""})
	w.is(err, core.ErrOutcomeUnknown)
	equal(w, unencodable.Run, 4)
	w.is(errOf(pay(bg, payment{"4", 0, ""})), core.ErrOutcomeUnknown)
	equal(w, runs, 4)
}

func TestWrapOnceRefusesAnInputThatHidesAField(t *testing.T) {
	w := standalone(t)
	type secretive struct{ cents int }
	pay := core.WrapOnce(w.locker(), func(secretive) string { return "k" }, func(context.Context, secretive) (int, error) {
		w.Error("the work ran")
		return 0, nil
	})
	w.is(errOf(pay(bg, secretive{cents: 1})), core.ErrInvalid)
	w.is(errOf(core.WrapOnce[int, int](w.locker(), nil, nil)(bg, 1)), core.ErrInvalid)
	w.empty()
}

func TestWrapOnceNeverRunsAgainForAnOutputThatItCannotRead(t *testing.T) {
	w := standalone(t)
	l, key := w.locker(), func(int) string { return "k" }
	must(core.WrapOnce(l, key, func(context.Context, int) (string, error) { return "text", nil })(bg, 1))(w)
	_, err := core.WrapOnce(l, key, func(context.Context, int) (int, error) {
		w.Error("the work ran")
		return 0, nil
	})(bg, 1)
	equal(w, err != nil, true)
}
