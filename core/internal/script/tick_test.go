package script_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
)

// ticking is for a job whose first tick, at 0, is long past. Its key stands in the record's place.
func ticking(lock state, last int64, by, want string) operation {
	began := func(p redis.Pipeliner, name keys.Set) {
		p.Set(bg, name.Record(), fmt.Sprint(last, " ", by[:36]), time.Hour)
	}
	return operation{both(lock, began), 4, []string{"tick", mine, "1000000000000", hour, ""}, want}
}

func TestWhoBeginsATick(t *testing.T) {
	s := start(t)
	if _, after := s.run("the holder", ticking(locked(mine), 0, theirs, "")); !strings.Contains(after, "000000000000 "+mine[:36]) {
		t.Errorf("it leaves\n%s", after)
	}
	s.changesNothing("one that has lost the lock", ticking(locked(theirs), 0, theirs, "0"))
	s.changesNothing("a clock that was set back", ticking(locked(mine), 9e12, theirs, "-"))
	s.changesNothing("a copy that comes after the next is due", ticking(locked(mine), 0, mine, "999999999999"))
	s.preface = []string{script.Paused}
	s.changesNothing("a holder in a pause", ticking(locked(mine), 0, theirs, "0"))
}
