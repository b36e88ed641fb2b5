package clients

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// twemproxy refuses a command by hanging up. Whatever shared that connection, go-redis
// would fail or send again.

func TestProbeSparesTheCommandsOfTheApplication(t *testing.T) {
	t.Parallel()
	sparesTheApplication(t, redistest.Start(t), func(*core.Locker) error { return nil }) // each Locker makes one
}

// Where scripts may not call INFO it is sent plainly.
func TestCheckSparesTheCommandsOfTheApplication(t *testing.T) {
	t.Parallel()
	sparesTheApplication(t, redistest.Start(t, "rename-command INFO hidden"), func(l *core.Locker) error {
		warnings, err := l.Check(bg)
		if err == nil && (len(warnings) != 2 || warnings[0].Code != core.WarningNoPubSub || warnings[1].Code != core.WarningNoInfo) {
			err = fmt.Errorf("the warnings %v", warnings)
		}
		return err
	})
}

func TestScanSparesTheCommandsOfTheApplication(t *testing.T) {
	t.Parallel()
	sparesTheApplication(t, redistest.Start(t), func(l *core.Locker) error {
		for _, err := range l.List(bg, "") {
			if errors.Is(err, core.ErrUnavailable) {
				return nil
			}
		}
		return errors.New("twemproxy has no SCAN, and yet List was not unavailable")
	})
}

// sparesTheApplication has new Lockers share each kind of client with an application,
// which counts under locks while some callers make this call.
func sparesTheApplication(t *testing.T, server *redistest.Server, call func(*core.Locker) error) {
	connect := startTwemproxy(t, server.Addr+":1")
	for disguise, wear := range disguises {
		t.Run(disguise, func(t *testing.T) {
			tr := newTrialBeside(t, connect(), "bare")
			shared, err := wear(connect())
			tr.ok(err)
			var sent atomic.Int64
			count := func(context.Context) (err error) {
				for n := 0; n < 30 && err == nil; n++ {
					sent.Add(1)
					err = shared.Incr(bg, disguise).Err()
				}
				return err
			}
			for range 5 {
				l := tr.locker(shared, patient)
				tr.atOnce("the application's work", nil, func(i int, name string) error {
					if i%16 == 0 {
						return call(l)
					}
					return l.Do(bg, name, count, anHour)
				})
			}
			if ran, _ := server.Admin.Get(bg, disguise).Int64(); ran != sent.Load() {
				t.Errorf("%d were sent, and %d ran", sent.Load(), ran)
			}
		})
	}
}

// Keeping a command apart must not cost it the pipelines' pool, nor its retries.
func TestListOutlastsABusyApplicationAndALostReply(t *testing.T) {
	t.Parallel()
	link := redistest.NewProxy(t, redistest.Start(t).Addr)
	for disguise := range disguises {
		t.Run(disguise, func(t *testing.T) {
			tr := newTrialBeside(t, redis.NewClient(&redis.Options{Addr: link.Addr}), disguise)
			tr.takeAll(tr.truth)
			rdb := redis.NewClient(&redis.Options{Addr: link.Addr, PoolSize: 1})
			l, only := tr.locker(rdb, patient), rdb.Conn()
			defer func() { _ = only.Close() }()
			tr.ok(only.Ping(bg).Err())

			lost, listed := link.Next("scan", redistest.DropReply), 0
			for _, err := range l.List(bg, "") {
				tr.ok(err)
				listed++
			}
			redistest.Receive(t, lost)
			if listed != callers {
				t.Errorf("listed %d of %d", listed, callers)
			}
		})
	}
}
