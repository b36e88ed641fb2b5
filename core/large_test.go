package core_test

import (
	"bytes"
	"context"
	"encoding"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/script"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
)

// These tests are about Once records that are too large to travel with other calls.

var large = strings.Repeat("0123456789abcdef", 1<<16)

func TestRecordsAroundTheLargeSizeReplayWhole(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		once(w, l, "empty", "")
		header := int(w.rdb.StrLen(bg, w.recordKey("empty")).Val())
		for _, size := range []int{script.LargeRecord - 1, script.LargeRecord, script.LargeRecord + 1, script.LargeRecord + 2, len(large)} {
			result := large[:size-header]
			once(w, l, "k", result)
			equal(w, int(w.rdb.StrLen(bg, w.recordKey("k")).Val()), size)
			equal(w, once(w, l, "k", "again") == "replayed "+result, true)
			w.is(refused(w, l, "k", "other input"), core.ErrMismatch)
			w.ok(l.Forget(bg, "k"))
		}
	})
}

// readsRecord reports whether a command reads all of a record, plainly or by the script.
func readsRecord(cmds ...redis.Cmder) bool {
	return carries(cmds, "read") || slices.ContainsFunc(cmds, func(cmd redis.Cmder) bool {
		return cmd.Name() == "get" && strings.HasSuffix(cmd.Args()[1].(string), "\x1fr")
	})
}

// A Cluster client may send a plain GET to a replica.
func TestLargeRecordIsReadFromTheMasterIfAReplicaIsBehind(t *testing.T) {
	w := standalone(t)
	once(w, w.locker(), "k", large+"old")
	old := w.rdb.Get(bg, w.recordKey("k")).Val()
	w.ok(w.locker().Forget(bg, "k"))
	once(w, w.locker(), "k", large+"new")
	var gets atomic.Int64
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if cmds[0].Name() != "get" || !readsRecord(cmds...) || gets.Add(1) > 1 {
			return send(cmds)
		}
		cmds[0].(interface{ SetVal(any) }).SetVal(old)
		return nil
	})
	equal(w, once(w, l, "k", "again") == "replayed "+large+"new", true)
	equal(w, gets.Load(), 1)
}

func TestRetriesOfALargeRecordShareOneRead(t *testing.T) {
	const retries = 256
	w := standalone(t)
	once(w, w.locker(), "k", large)
	var claims, reads atomic.Int64
	l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if readsRecord(cmds...) {
			redistest.Poll(func() bool { return claims.Load() >= retries })
		}
		err := send(cmds)
		for _, cmd := range cmds {
			claims.Add(int64(carried(cmd, "claim")))
			if readsRecord(cmd) {
				reads.Add(1)
			}
		}
		return err
	})

	results := make([][]byte, retries)
	atOnce(retries, func(i int) {
		results[i], _, _ = l.Once(bg, "k", nil, func(context.Context) ([]byte, error) { return nil, nil })
	})
	for _, result := range results {
		equal(w, string(result) == large, true)
		clear(result) // each caller has its own
	}
	// A caller that is slow to see its claim's reply can miss a read, and begin the next.
	if n := reads.Load(); n == 0 || n > retries/8 {
		w.Errorf("%d retries made %d reads", retries, n)
	}
}

// beforeRead returns a Locker that calls do before its first read of a whole record.
func (w *world) beforeRead(do func()) *core.Locker {
	first := sync.OnceFunc(do)
	return w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if readsRecord(cmds...) {
			first()
		}
		return send(cmds)
	})
}

func TestLargeRecordThatChangesBeforeItIsRead(t *testing.T) {
	w := standalone(t)
	other := w.locker()
	forget := func() { _ = other.Forget(bg, "k") }

	once(w, other, "k", large)
	equal(w, once(w, w.beforeRead(forget), "k", "anew"), "anew")

	// A running attempt's mark, read in the record's place, would be an unknown outcome.
	forget()
	once(w, other, "k", large)
	running, finish := make(chan struct{}), make(chan struct{})
	var rerun sync.WaitGroup
	l := w.beforeRead(func() {
		forget()
		rerun.Go(func() {
			_, _, _ = other.Once(bg, "k", nil, func(context.Context) ([]byte, error) { close(running); <-finish; return nil, nil })
		})
		<-running
	})
	err := refused(w, l, "k", "", core.WithWait(0))
	close(finish)
	rerun.Wait()
	w.is(err, core.ErrHeld)
}

func TestLargeRecordThatCannotBeReadIsKnownToExist(t *testing.T) {
	onFakeClock(t, func(w *world) {
		once(w, w.locker(), "k", large)
		l := w.hooked(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
			if readsRecord(cmds...) {
				return errOpen
			}
			return send(cmds)
		})
		w.is(refused(w, l, "k", ""), core.ErrUnavailable, bridge.ErrRecorded)
	})
}

func TestEmptyRecordIsNotAMissingOne(t *testing.T) {
	everywhere(t, func(w *world) {
		l := w.locker()
		w.ok(w.rdb.Set(bg, w.recordKey("k"), "", time.Minute).Err())
		equal(w, refused(w, l, "k", "") != nil, true)
	})
}

func isLarge(arg any) bool {
	secret, ok := arg.(encoding.BinaryMarshaler)
	if !ok {
		return false
	}
	text, _ := secret.MarshalBinary()
	return bytes.Contains(text, []byte(large[:100]))
}

// storing lets all through but large stores, which wait for the channel.
func storing(slowLink <-chan struct{}) hook {
	return func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
		if carries(cmds, "store", "restore") && slices.ContainsFunc(cmds[0].Args(), isLarge) {
			<-slowLink
		}
		return send(cmds)
	}
}

func TestLargeRecordsOnTheirWayHoldUpNothingAndKeepTheirClaims(t *testing.T) {
	var link atomic.Pointer[hook]
	hookedInFakeTime(t, func(cmds []redis.Cmder, send func([]redis.Cmder) error) error { return (*link.Load())(cmds, send) },
		func(w *world, l *core.Locker) {
			arrive := make(chan struct{})
			slow := storing(arrive)
			link.Store(&slow)
			result, keys := large[:2*script.LargeRecord], numbered(3)
			var stores sync.WaitGroup
			for _, key := range keys {
				stores.Go(func() {
					err := onceErr(l.Once(bg, key, nil, func(context.Context) ([]byte, error) { return []byte(result), nil }, core.WithTTL(time.Second)))
					if err != nil {
						w.Error(err)
					}
				})
				synctest.Wait()
			}

			began := time.Now()
			w.ok(w.take(l, "n").Unlock(bg))
			equal(w, once(w, l, "small", "paid"), "paid")
			equal(w, time.Since(began), 0)

			other := w.locker()
			time.Sleep(5 * time.Second)
			for _, key := range keys {
				err := refused(w, other, key, "", core.WithWait(0))
				equal(w, errors.Is(err, core.ErrHeld), true)
			}
			close(arrive)
			stores.Wait()
			for _, key := range keys {
				equal(w, once(w, other, key, "again") == "replayed "+result, true)
			}
			await(w, "nothing is renewed any more", func() bool { return l.Tracked() == 0 })
		})
}
