package httplock_test

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestMisusePanicsAtSetUp(t *testing.T) {
	cases := map[string]rig.Layer{
		"it is empty": rig.Lock(""), "is not closed": rig.Lock("a:{id"), "closes nothing": rig.Lock("a}"), `need a ":"`: rig.Lock("{a}-{b}"),
		"a name is empty": rig.Lock("{json:a..b}"), `unknown source "xml"`: rig.Lock("{xml:a}"), `unknown filter "upper"`: rig.Lock("{a|upper}"),
		"over 1,024 bytes": rig.Lock(strings.Repeat("a", 1025)), "1 to 1,000 names": rig.LockAll(nil), "an option is nil": rig.Lock("a", nil),
		"WithTTL is under 1 ms": rig.Lock("a", httplock.WithTTL(0)), "WithLimit is under 1": rig.Lock("a", httplock.WithLimit(0)),
		"contradict":                   rig.Lock("a", httplock.WithShared(), httplock.WithLimit(2)),
		"WithWait has an invalid":      rig.Lock("a", httplock.WithWait(-1)),
		"WithRerun does not apply":     rig.Lock("a", httplock.WithRerun()),
		"WithKeyHeader does not apply": rig.Once("a", httplock.WithKeyHeader("X")),
		"WithShared does not apply":    rig.Once("a", httplock.WithShared()),
		"WithMinHold does not apply":   rig.Idempotent("a", httplock.WithMinHold(time.Second)),
		"WithRetention is under 1 ms":  rig.Idempotent("a", httplock.WithRetention(0)),
	}
	s := rig.Real(t)
	check := func(want string, l *core.Locker, y rig.Layer) {
		defer func() {
			if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
				t.Errorf("got panic %q, want %q", got, want)
			}
		}()
		rig.Wrap(l, http.NotFoundHandler(), y)
	}
	for want, y := range cases {
		check(want, s.Locker, y)
	}
	check("the Locker is nil", nil, rig.Lock("a"))
}

func TestBadBudgetPanics(t *testing.T) {
	s := rig.Real(t)
	for _, bytes := range []int64{0, -1} {
		func() {
			defer func() { rig.Equal(s, strings.Contains(fmt.Sprint(recover()), "WithBodyBudget has an invalid"), true) }()
			s.Router("/p", rig.Done, rig.Lock("l", httplock.WithBodyBudget(bytes)))
		}()
	}
}

func TestTimeoutHandlerInsideAGuardPanicsAtSetUp(t *testing.T) {
	s := rig.Real(t)
	for _, y := range []rig.Layer{rig.Lock("l"), rig.LockAll([]string{"l"}), rig.Idempotent("s"), rig.Once("hook:{json:id}")} {
		func() {
			defer func() { rig.Equal(t, strings.Contains(fmt.Sprint(recover()), "put it outside"), true) }()
			rig.Wrap(s.Locker, http.TimeoutHandler(http.HandlerFunc(rig.Done), time.Second, ""), y)
		}()
	}
}

func TestWebhookPatternWhoseLastPartIsEmptyPanicsAtSetUp(t *testing.T) {
	s := rig.Real(t)
	httplock.Idempotent(s.Locker, "user:") // which the client's key follows
	defer func() { rig.Equal(t, strings.Contains(fmt.Sprint(recover()), "last part is empty"), true) }()
	httplock.Once(s.Locker, "hook:{json:id}:")
}
