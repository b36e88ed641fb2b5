package guard

import (
	"context"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/info"
)

// An ability is whether a command without a key reaches a master. That is tested on a connection
// of its own, since twemproxy refuses by hanging up, and would take the grants with it.
type ability struct {
	has     bool
	retryAt time.Time
	pause   time.Duration
}

func (a ability) due() bool { return !a.has && !time.Now().Before(a.retryAt) }

func (a *ability) note(has bool) {
	if has {
		*a = ability{has: true}
		return
	}
	a.has, a.pause = false, min(max(2*a.pause, 10*time.Second), 10*time.Minute)
	a.retryAt = time.Now().Add(a.pause)
}

// untested returns which abilities are worth a test under a view. Guard.mu must be held.
func (m *Master) untested(v *view) (plainInfo, wait bool) {
	if !m.guard.config.ShowsNodes || v.blind || m.via != "" {
		return false, false
	}
	return m.plainInfo.due(), m.plainInfo.has && m.wait.due() && v.marker.Replicas > 0
}

// testAbilities makes the tests that are due.
func (m *Master) testAbilities(ctx context.Context, client redis.UniversalClient, v *view) {
	mu := &m.guard.mu
	mu.Lock()
	defer mu.Unlock()
	ask := func(args ...any) any {
		mu.Unlock()
		defer mu.Lock()
		value, _ := batch.ReadAlone(ctx, client, args...)
		return value
	}
	if due, _ := m.untested(v); due {
		text, _ := ask("info", "replication").(string)
		if ctx.Err() == nil {
			m.plainInfo.note(sight{info: info.Text(text)}.history() == v.marker.History)
		}
	}
	if _, due := m.untested(v); due {
		_, counted := ask("wait", 0, 1).(int64)
		if ctx.Err() == nil {
			m.wait.note(counted)
		}
	}
}
