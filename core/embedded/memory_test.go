package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
)

// inBubble runs test in fake time, on a Server of its own. synctest fails it if
// Close leaves a goroutine.
func inBubble(t *testing.T, test func(*testing.T, *embedded.Server)) {
	synctest.Test(t, func(t *testing.T) {
		server, err := embedded.StartInMemory()
		is(t, err, nil)
		defer server.Close()
		test(t, server)
	})
}

func newLocker(t *testing.T, server *embedded.Server) *core.Locker {
	locker, err := core.New(server.Client(), core.WithLogger(slog.New(slog.DiscardHandler)))
	is(t, err, nil)
	t.Cleanup(func() { is(t, locker.Close(), nil) })
	return locker
}

func is(t *testing.T, err, want error) {
	t.Helper()
	if !errors.Is(err, want) {
		t.Fatalf("got error %v, want %v", err, want)
	}
}

func handOffAfterAMinute(t *testing.T, server *embedded.Server) {
	locker, start := newLocker(t, server), time.Now()
	first, err := locker.Lock(t.Context(), "n")
	is(t, err, nil)
	unlocked := make(chan error, 1)
	time.AfterFunc(time.Minute+time.Millisecond, func() { unlocked <- first.Unlock(t.Context()) })

	second, err := locker.Lock(t.Context(), "n")
	is(t, err, nil)
	// Sooner would be a lease that was not renewed; later, a message that did not come.
	if waited := time.Since(start); waited != time.Minute+time.Millisecond {
		t.Errorf("the waiter was served after %v", waited)
	}
	is(t, <-unlocked, nil)
	is(t, second.Unlock(t.Context()), nil)
}

func TestLockersWorkInBubblesInTurnAndInParallel(t *testing.T) {
	for i := range 3 {
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			t.Parallel()
			inBubble(t, handOffAfterAMinute)
			inBubble(t, handOffAfterAMinute)
		})
	}
}

func TestKeysExpireInFakeTime(t *testing.T) {
	inBubble(t, func(t *testing.T, server *embedded.Server) {
		rdb := server.Client()
		is(t, rdb.Set(t.Context(), "k", "v", time.Hour).Err(), nil)
		time.Sleep(time.Hour - time.Millisecond)
		is(t, rdb.Get(t.Context(), "k").Err(), nil)
		time.Sleep(time.Millisecond)
		is(t, rdb.Get(t.Context(), "k").Err(), redis.Nil)
	})
}

func TestNoCallWaitsForAConnection(t *testing.T) {
	for range 2 { // the second bubble would be given the timers of the first
		inBubble(t, func(t *testing.T, server *embedded.Server) {
			var callers sync.WaitGroup
			for range 300 {
				callers.Go(func() {
					if err := server.Client().BLPop(t.Context(), time.Second, "empty").Err(); !errors.Is(err, redis.Nil) {
						t.Error(err)
					}
				})
			}
			callers.Wait()
			if waits := server.Client().PoolStats().WaitCount; waits != 0 {
				t.Errorf("%d calls waited for a connection", waits)
			}
		})
	}
}

func TestLargePipeline(t *testing.T) {
	inBubble(t, func(t *testing.T, server *embedded.Server) {
		text := func(i int) string { return fmt.Sprint(i, strings.Repeat("x", 1000)) }
		pipe := server.Client().Pipeline()
		var echoes []*redis.StringCmd
		for i := range 2000 {
			echoes = append(echoes, pipe.Echo(t.Context(), text(i)))
		}
		_, err := pipe.Exec(t.Context())
		is(t, err, nil)
		for i, echo := range echoes {
			if echo.Val() != text(i) {
				t.Fatalf("reply %d is %q", i, echo.Val())
			}
		}
	})
}

func TestSubscriberThatDoesNotReadHoldsUpNobody(t *testing.T) {
	inBubble(t, func(t *testing.T, server *embedded.Server) {
		rdb := server.Client()
		sub := rdb.Subscribe(t.Context(), "news")
		_, err := sub.Receive(t.Context())
		is(t, err, nil)
		for i := range 1000 {
			is(t, rdb.Publish(t.Context(), "news", i).Err(), nil)
		}
		for i := range 500 { // Close meets the rest unread
			message, err := sub.ReceiveMessage(t.Context())
			is(t, err, nil)
			if message.Payload != strconv.Itoa(i) {
				t.Fatalf("message %d is %q", i, message.Payload)
			}
		}
	})
}

func TestCloseLeavesRedisUnavailable(t *testing.T) {
	inBubble(t, func(t *testing.T, server *embedded.Server) {
		locker := newLocker(t, server)
		lock, err := locker.Lock(t.Context(), "n")
		is(t, err, nil)
		is(t, server.Close(), nil)

		_, err = locker.TryLock(t.Context(), "other")
		is(t, err, core.ErrUnavailable)
		<-lock.Context().Done()
		is(t, context.Cause(lock.Context()), core.ErrLost)
	})
}
