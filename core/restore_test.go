package core_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/internal/bridge"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/retry"
)

// wipe empties the server, has each survivor put its records back in turn, and ends the pause.
func (w *world) wipe(server *redistest.Server, survivors ...survivor) {
	w.Helper()
	w.ok(server.Admin.FlushAll(bg).Err())
	w.outlive(server, survivors...)
}

func (w *world) outlive(server *redistest.Server, survivors ...survivor) {
	w.Helper()
	for _, s := range survivors {
		w.recovered(s)
	}
	for _, s := range survivors { // one may have had the others begin again
		_, _ = s.InspectOnce(bg, "anything")
		await(w, "it owes nothing", s.Restored)
	}
	w.endPause(server)
}

func (w *world) recordLife(key string) time.Duration {
	return w.rdb.PTTL(bg, w.recordKey(key)).Val().Round(time.Hour)
}

func TestReaderPutsBackWhatItsWriterCannot(t *testing.T) {
	w, server := private(t)
	writer, reader := w.locker(), w.survivor()
	large := strings.Repeat("x", 40<<10)
	once(w, writer, "paid", "receipt", core.WithRetention(5*time.Hour))
	once(w, writer, "large", large)
	once(w, writer, "mismatched", "receipt")
	panicOnce(writer, "crashed")
	w.ok(writer.Close())
	once(w, reader.Locker, "paid", "again")
	once(w, reader.Locker, "large", "again")
	w.is(refused(w, reader.Locker, "mismatched", "other"), core.ErrMismatch)
	w.is(refused(w, reader.Locker, "crashed", ""), core.ErrOutcomeUnknown)
	w.wipe(server, reader)

	l := w.locker()
	equal(w, once(w, l, "paid", "again"), "replayed receipt")
	equal(w, once(w, l, "large", "again") == "replayed "+large, true)
	equal(w, once(w, l, "mismatched", "again"), "replayed receipt")
	equal(w, w.state(l, "crashed"), "unknown 1")
	equal(w, fmt.Sprint(w.recordLife("paid"), w.recordLife("crashed")), fmt.Sprint(5*time.Hour, 35*24*time.Hour))
}

func TestHugeResultComesBackAsUnknown(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	once(w, l.Locker, "huge", strings.Repeat("x", 64<<10))
	w.promote(server)
	w.outlive(server, l)
	equal(w, w.state(l.Locker, "huge"), "done 1")
	w.wipe(server, l)
	w.is(refused(w, l.Locker, "huge", ""), core.ErrOutcomeUnknown)
}

func TestFailureThatChangedNothingMayStillRun(t *testing.T) {
	w, server := private(t)
	l, declined := w.survivor(), errors.New("declined")
	w.is(onceErr(l.Once(bg, "key", nil, func(ctx context.Context) ([]byte, error) {
		w.ok(server.Admin.Save(bg).Err()) // with the mark and the claim
		core.NothingDone(ctx)
		return nil, declined
	}, forAnHour)), declined)
	w.ok(server.Restart())
	w.outlive(server, l)
	equal(w, w.rdb.Del(bg, w.prefix+keys.Claim("key")).Val(), 1) // as its lease ends
	equal(w, once(w, l.Locker, "key", "receipt"), "receipt at attempt 2")
}

func TestWorkInProgressDoesNotRunAgainAndStoresItsResult(t *testing.T) {
	w, server := private(t)
	l, rival := w.survivor(), w.locker()
	w.ok(onceErr(l.Once(bg, "key", nil, func(context.Context) ([]byte, error) {
		w.ok(server.Admin.FlushAll(bg).Err())
		w.recovered(l)
		w.paused(refused(w, rival, "key", "", core.WithWait(0))) // it is not yet called unknown
		equal(w, w.state(rival, "key"), "running 1")
		w.is(rival.ForgetUnknown(bg, "key", 1), core.ErrHeld)
		var failure error
		for _, failure = range rival.Unresolved(bg, "") {
			continue
		}
		w.is(failure, core.ErrUnavailable) // an empty list would say that all is well
		w.endPause(server)
		w.is(refused(w, rival, "key", ""), core.ErrOutcomeUnknown)
		return []byte("receipt"), nil
	}, forAnHour)))
	equal(w, once(w, rival, "key", "again"), "replayed receipt")
}

func TestAttemptThatOnlyWaitsDoesNotComeBack(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	_ = onceErr(l.Once(bg, "key", nil, func(ctx context.Context) ([]byte, error) {
		attempt := bridge.AttemptOf(ctx)
		attempt.Mark.Suspend()
		await(w, "it is suspended", func() bool { return strings.HasPrefix(w.rdb.Get(bg, w.recordKey("key")).Val(), "1 failed") })
		w.wipe(server, l)
		equal(w, once(w, w.locker(), "key", "receipt"), "receipt")
		return nil, nil
	}, forAnHour))
}

func TestAttemptThatWasTakenBackIsNotRemembered(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	_ = onceErr(l.Once(bg, "key", nil, func(ctx context.Context) ([]byte, error) {
		bridge.AttemptOf(ctx).Verdict = retry.NotBegun
		return nil, io.EOF
	}))
	w.ok(server.Admin.FlushAll(bg).Err())
	equal(w, w.recovered(l).Restored, 0)
}

func TestRerunThatIsPutBackAndNeverBeginsLeavesWhatPrecededIt(t *testing.T) {
	for want, first := range map[core.RecordState]func(context.Context) ([]byte, error){
		core.RecordFailed:  changesNothing,
		core.RecordUnknown: func(context.Context) ([]byte, error) { return nil, errBank },
	} {
		t.Run(string(want), func(t *testing.T) {
			w, server := private(t)
			earlier, l := w.locker(), w.survivor()
			w.is(onceErr(earlier.Once(bg, "key", nil, first)), errBank)
			w.ok(earlier.Close())
			_ = onceErr(l.Once(bg, "key", nil, func(ctx context.Context) ([]byte, error) {
				w.wipe(server, l)
				bridge.AttemptOf(ctx).Verdict = retry.NotBegun
				return nil, io.EOF
			}, forAnHour, core.WithRerun()))
			equal(w, must(l.InspectOnce(bg, "key"))(w).State, want)
		})
	}
}

// rollBackAKey restarts the server with a result that a survivor has since forgotten and replaced.
// A gate holds up that one's restore.
func (w *world) rollBackAKey(server *redistest.Server) (_ survivor, arrived <-chan struct{}, open func()) {
	proxy := redistest.NewProxy(w, server.Addr)
	l := w.survivorOn(w.client(redistest.Target{Addrs: []string{proxy.Addr}}))
	once(w, l.Locker, "key", "forgotten")
	w.ok(server.Admin.Save(bg).Err())
	w.ok(l.Forget(bg, "key"))
	once(w, l.Locker, "key", "receipt")
	arrived, open = gate(w, proxy, "putBack")
	w.ok(server.Restart())
	return l, arrived, open
}

func TestWhatIsReadInAPauseReplacesNothingInMemory(t *testing.T) {
	w, server := private(t)
	l, _, open := w.rollBackAKey(server)
	once(w, l.Locker, "key", "again")
	open()
	w.outlive(server, l)
	w.cycle(l.Locker)
	w.wipe(server, l)
	equal(w, once(w, l.Locker, "key", "again"), "replayed receipt")
}

func TestWhatIsReadWhileRecordsComeBackReplacesNothingInMemory(t *testing.T) {
	w, server := private(t)
	l, arrived, open := w.rollBackAKey(server)
	w.paused(errOf(l.TryLock(bg, "n")))
	redistest.Receive(w, arrived)
	w.endPause(server) // for locks
	equal(w, once(w, l.Locker, "key", "again"), "replayed forgotten")
	open()
	redistest.Receive(w, l.pauses)
	await(w, "it owes nothing", l.Restored)
	w.endPause(server)
	w.cycle(l.Locker)
	w.wipe(server, l)
	equal(w, once(w, l.Locker, "key", "again"), "replayed receipt")
}

func TestResultThatIsReadInAPauseReplacesItsOwnMarkInMemory(t *testing.T) {
	w, server := private(t)
	l, operator := w.survivor(), w.survivor()
	panicOnce(l.Locker, "key")
	w.ok(operator.Resolve(bg, "key", 1, []byte("receipt")))
	w.ok(server.Admin.FlushAll(bg).Err())
	w.recovered(operator)
	w.recovered(l)
	equal(w, once(w, l.Locker, "key", "again"), "replayed receipt")
	w.ok(operator.Close())
	w.endPause(server)
	w.cycle(l.Locker)
	w.wipe(server, l)
	equal(w, once(w, l.Locker, "key", "again"), "replayed receipt")
}

func TestAttemptThatResumedComesBack(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	_ = onceErr(l.Once(bg, "key", nil, func(ctx context.Context) ([]byte, error) {
		attempt := bridge.AttemptOf(ctx)
		attempt.Mark.Suspend()
		w.ok(attempt.Mark.Resume(ctx))
		w.wipe(server, l)
		w.is(refused(w, w.locker(), "key", ""), core.ErrOutcomeUnknown)
		return nil, nil
	}, forAnHour))
}

func TestForgottenKeyStaysForgotten(t *testing.T) {
	t.Parallel()
	for _, order := range []string{"record first", "tombstone first", "only the tombstone survives"} {
		t.Run(order, func(t *testing.T) {
			w, server := private(t)
			writer, operator := w.survivor(), w.survivor()
			once(w, writer.Locker, "paid", "receipt")
			panicOnce(writer.Locker, "crashed")
			panicOnce(writer.Locker, "resolved")
			w.ok(operator.Resolve(bg, "resolved", 1, []byte("receipt")))
			w.ok(errors.Join(operator.Forget(bg, "paid"), operator.ForgetUnknown(bg, "crashed", 1), operator.Forget(bg, "resolved")))
			switch order {
			case "record first":
				w.wipe(server, writer, operator)
			case "tombstone first":
				w.wipe(server, operator, writer)
			default:
				w.ok(operator.Close())
				w.promote(server)
				w.outlive(server, writer)
			}
			for _, key := range []string{"paid", "crashed", "resolved"} {
				equal(w, once(w, w.locker(), key, "anew"), "anew")
			}
		})
	}
}

func TestForgetCoversTheAttemptsBeforeTheLast(t *testing.T) {
	w, server := private(t)
	first, second := w.survivor(), w.locker()
	w.is(onceErr(first.Once(bg, "key", nil, func(context.Context) ([]byte, error) { return nil, io.EOF }, core.WithRerun())), io.EOF)
	once(w, second, "key", "receipt", core.WithRerun())
	w.ok(second.Forget(bg, "key"))
	w.promote(server)
	w.outlive(server, first)
	w.is(errOf(first.InspectOnce(bg, "key")), core.ErrNotHeld)
}

func TestKeyThatIsForgottenOftenStaysForgotten(t *testing.T) {
	w, server := private(t)
	early, late, operator := w.survivor(), w.survivor(), w.survivor()
	for _, writer := range append([]survivor{early}, slices.Repeat([]survivor{late}, 40)...) {
		equal(w, once(w, writer.Locker, "key", "receipt"), "receipt")
		w.ok(operator.Forget(bg, "key"))
	}
	w.wipe(server, operator, early, late)
	w.is(errOf(early.InspectOnce(bg, "key")), core.ErrNotHeld)
}

func TestRecordsDoNotPushATombstoneOutOfMemory(t *testing.T) {
	w, server := private(t)
	writer, operator := w.survivor(), w.survivor()
	once(w, writer.Locker, "key", "receipt")
	w.ok(operator.Forget(bg, "key"))
	for _, key := range numbered(500) {
		once(w, operator.Locker, key, strings.Repeat("x", 60<<10))
	}
	w.wipe(server, operator, writer)
	w.is(errOf(writer.InspectOnce(bg, "key")), core.ErrNotHeld)
}

// Another Locker's rerun may have replaced the mark, with a result that has expired since.
func TestMarkOfARerunIsRememberedNoLongerThanAResult(t *testing.T) {
	privateOnFakeClock(t, func(w *world, server *redistest.Server) {
		l := w.survivor()
		fail := func(context.Context) ([]byte, error) { return nil, io.EOF }
		w.is(onceErr(l.Once(bg, "recent", nil, fail, core.WithRerun())), io.EOF)
		w.is(onceErr(l.Once(bg, "old", nil, fail, core.WithRerun(), core.WithRetention(10*time.Second))), io.EOF)
		pass(20 * time.Second)
		w.wipe(server, l)
		equal(w, w.recordLife("recent"), 35*24*time.Hour)
		w.is(errOf(l.InspectOnce(bg, "old")), core.ErrNotHeld)
	})
}

// The forgotten result is back first, and keeps out the later attempt's mark until its tombstone comes.
func TestAttemptAfterAForgetIsNotLostWithTheForgottenResult(t *testing.T) {
	t.Parallel()
	for _, replyIsLost := range []bool{false, true} {
		t.Run(fmt.Sprint("reply lost: ", replyIsLost), func(t *testing.T) {
			w, server := private(t)
			var lost atomic.Bool
			rdb := w.client(w.target)
			rdb.AddHook(hook(func(cmds []redis.Cmder, send func([]redis.Cmder) error) error {
				if err := send(cmds); err != nil || !replyIsLost || !carries(cmds, "forgetAgain") || lost.Swap(true) {
					return err
				}
				cmds[0].SetErr(io.EOF)
				return io.EOF
			}))
			first, second, operator := w.survivor(), w.survivor(), w.survivorOn(rdb)
			once(w, first.Locker, "key", "receipt")
			w.ok(operator.Forget(bg, "key"))
			panicOnce(second.Locker, "key")
			w.wipe(server, first, second, operator)
			w.is(refused(w, w.locker(), "key", ""), core.ErrOutcomeUnknown)
			equal(w, lost.Load(), replyIsLost)
		})
	}
}

func TestIdleLockerPutsBackATombstoneByItself(t *testing.T) {
	privateOnFakeClock(t, func(w *world, server *redistest.Server) {
		writer, operator := w.locker(), w.survivor()
		once(w, writer, "key", "receipt")
		w.ok(errors.Join(writer.Close(), operator.Forget(bg, "key"), server.Admin.FlushAll(bg).Err()))
		pass(4 * time.Second)
		equal(w, w.rdb.Exists(bg, keys.Of(w.prefix, keys.Claim("key")).Tombstone()).Val(), 1)
	})
}

func TestResolvedResultComesBack(t *testing.T) {
	w, server := private(t)
	writer, operator := w.survivor(), w.survivor()
	panicOnce(writer.Locker, "key")
	w.ok(operator.Resolve(bg, "key", 1, []byte("receipt")))
	w.wipe(server, operator, writer)
	equal(w, once(w, writer.Locker, "key", "again"), "replayed receipt")
	equal(w, w.recordLife("key"), 35*24*time.Hour)
}

func TestRerunIsToldThatAnAttemptMayBeLost(t *testing.T) {
	w, server := private(t)
	l := w.survivor()
	equal(w, once(w, l.Locker, "before", "receipt", core.WithRerun()), "receipt")
	w.wipe(server, l)
	equal(w, once(w, w.locker(), "after", "receipt", core.WithRerun()), "receipt at attempt 2")
	equal(w, once(w, l.Locker, "plain", "receipt"), "receipt")
	server.AgeMarkers(w, w.prefix, 24*time.Hour)
	equal(w, once(w, l.Locker, "later", "receipt", core.WithRerun()), "receipt")
}

func TestRestoreWaitsForRoomAndKeepsClaimsShut(t *testing.T) {
	w, server := private(t, "maxmemory-policy allkeys-lru")
	l, result := w.survivor(), strings.Repeat("x", 30<<10)
	for _, key := range numbered(200) {
		once(w, l.Locker, key, result)
	}
	w.ok(server.Admin.Do(bg, "flushall", "sync").Err())
	limit := must(strconv.Atoi(server.Info("used_memory")))(w) + 3<<20
	w.ok(server.Admin.ConfigSet(bg, "maxmemory", strconv.Itoa(limit)).Err())
	w.paused(errOf(l.TryLock(bg, "n")))
	equal(w, redistest.Receive(w, l.pauses).Restored < 200, true)

	w.endPause(server)
	rival := w.locker()
	await(w, "the restore has shut claims again", func() bool {
		return strings.Fields(w.rdb.Get(bg, server.Markers(w, w.prefix)[0]).Val())[5] > fmt.Sprint(time.Now().UnixMilli())
	})
	w.ok(w.take(rival, "n").Unlock(bg))
	w.paused(refused(w, rival, "n0", "", core.WithWait(0)))
	equal(w, server.Info("evicted_keys"), "0")

	w.ok(server.Admin.ConfigSet(bg, "maxmemory", "0").Err())
	await(w, "it owes nothing", l.Restored)
	equal(w, once(w, rival, "n0", "again") == "replayed "+result, true)
}
