package throttle

import (
	"fmt"
	"testing"
	"testing/synctest"
	"time"
)

func TestThrottleCountsWhatItLeavesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var lines Throttle
		got := ""
		for _, pause := range []time.Duration{0, 0, time.Second, 58 * time.Second, time.Second, 0} {
			time.Sleep(pause)
			got += fmt.Sprintln(lines.Allow(2))
		}
		if want := "0 true\n0 true\n0 false\n0 false\n2 true\n0 true\n"; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	})
}
