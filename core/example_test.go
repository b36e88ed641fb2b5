package core_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
)

// newLocker stands for core.New(redis.NewClient(...)).
func newLocker() (locker *core.Locker, stop func()) {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	if locker, err = core.New(server.Client()); err != nil {
		log.Fatal(err)
	}
	return locker, func() { _, _ = locker.Close(), server.Close() }
}

func ExampleLocker_Do() {
	locker, stop := newLocker()
	defer stop()
	ctx, id := context.Background(), "42"

	err := locker.Do(ctx, core.Name("order", id), func(ctx context.Context) error {
		fmt.Println("paying order", id)
		return ctx.Err() // pass ctx on: it ends if the lock is lost
	}, core.WithWait(5*time.Second))

	fmt.Println(err)
	// Output:
	// paying order 42
	// <nil>
}

func ExampleLocker_TryLock() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	lock, err := locker.TryLock(ctx, "import")
	if err != nil {
		log.Print(err)
		return
	}
	defer lock.Unlock(ctx)

	_, err = locker.TryLock(ctx, "import")
	fmt.Println(errors.Is(err, core.ErrHeld))
	// Output: true
}

func ExampleWrap() {
	locker, stop := newLocker()
	defer stop()

	reserve := core.Wrap(locker,
		func(sku string) string { return core.Name("stock", sku) },
		func(_ context.Context, sku string) (string, error) { return "reserved " + sku, nil })

	fmt.Println(reserve(context.Background(), "hat"))
	// Output: reserved hat <nil>
}

func ExampleName() {
	fmt.Println(core.Name("user", "ann@example.org", "a:b"))
	// Output: user:ann@example.org:a%3Ab
}

// Many readers or one writer on a document.
func ExampleWithShared() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	_ = locker.Do(ctx, "doc:7", func(ctx context.Context) error {
		read := func(context.Context) error { return nil }
		fmt.Println("second reader:", locker.Do(ctx, "doc:7", read, core.WithShared()))
		_, err := locker.TryLock(ctx, "doc:7")
		fmt.Println("writer:", err)
		return nil
	}, core.WithShared())
	// Output:
	// second reader: <nil>
	// writer: redlatch: lock is held
}

// At most three reports for each tenant.
func ExampleWithLimit() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	for range 4 {
		permit, err := locker.TryLock(ctx, core.Name("reports", "acme"), core.WithLimit(3))
		if fmt.Println(err); err == nil {
			defer permit.Unlock(ctx)
		}
	}
	// Output:
	// <nil>
	// <nil>
	// <nil>
	// redlatch: lock is held
}

// A transfer between two accounts. One the other way cannot deadlock with it.
func ExampleLocker_LockAll() {
	locker, stop := newLocker()
	defer stop()
	ctx, from, to := context.Background(), "ann", "bob"

	lock, err := locker.LockAll(ctx, []string{core.Name("account", from), core.Name("account", to)})
	if err != nil {
		log.Print(err)
		return
	}
	fmt.Println("moving money from", from, "to", to)
	fmt.Println(lock.Unlock(ctx))
	// Output:
	// moving money from ann to bob
	// <nil>
}

// A paused holder's write is refused by the store.
func ExampleLock_Fence() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	// UPDATE orders SET state = $1, fence = $2 WHERE id = $3 AND fence <= $2
	var stored int64
	update := func(fence int64) bool {
		stored = max(stored, fence)
		return fence == stored
	}

	var fences []int64
	for range 2 {
		_ = locker.Do(ctx, "order:42", func(ctx context.Context) error {
			lock, _ := core.FromContext(ctx)
			fence, err := lock.Fence(ctx)
			fences = append(fences, fence)
			return err
		})
	}
	fmt.Println("the second holder writes:", update(fences[1]))
	fmt.Println("the first wakes up and writes:", update(fences[0]))
	// Output:
	// the second holder writes: true
	// the first wakes up and writes: false
}

// A cron job that every instance starts runs once for each tick.
func ExampleWithMinHold() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	for instance := range 3 {
		ran := false
		err := locker.Do(ctx, "cron:invoices", func(context.Context) error {
			ran = true
			return nil
		}, core.WithWait(0), core.WithMinHold(30*time.Second))
		fmt.Println("instance", instance, "leaves it to another:", !ran && errors.Is(err, core.ErrHeld))
	}
	// Output:
	// instance 0 leaves it to another: false
	// instance 1 leaves it to another: true
	// instance 2 leaves it to another: true
}

// A message that is delivered twice is handled once.
func ExampleLocker_Once() {
	locker, stop := newLocker()
	defer stop()
	ctx, id, message := context.Background(), "m-1", []byte(`{"cents":1999}`)

	for range 2 {
		receipt, replayed, err := locker.Once(ctx, core.Name("charge", id), message, func(context.Context) ([]byte, error) {
			fmt.Println("charging")
			return []byte("receipt 1"), nil
		})
		fmt.Println(string(receipt), replayed, err)
	}
	// Output:
	// charging
	// receipt 1 false <nil>
	// receipt 1 true <nil>
}

// Who holds this, and how do I free it?
func ExampleLocker_List() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()
	stuck, _ := locker.Lock(ctx, "order:42", core.WithOwner("web-3"))

	for info, err := range locker.List(ctx, "order:") {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(info.Name, info.Mode, info.Holders[0].Owner, info.Waiters)
	}
	fmt.Println(locker.ForceUnlock(ctx, "order:42"))
	fmt.Println(errors.Is(stuck.Unlock(ctx), core.ErrLost))
	// Output:
	// order:42 exclusive web-3 0
	// <nil>
	// true
}

func ExampleLocker_Check() {
	locker, stop := newLocker()
	defer stop()

	warnings, err := locker.Check(context.Background())
	for _, warning := range warnings {
		if warning.Code == core.WarningEviction {
			log.Print("unsafe for payments: ", warning.Message)
		}
	}
	fmt.Println("ready:", err == nil)

	_ = locker.Close()
	_, err = locker.Check(context.Background())
	fmt.Println("ready:", err == nil)
	// Output:
	// ready: true
	// ready: false
}

func ExampleWrapOnce() {
	locker, stop := newLocker()
	defer stop()
	type Charge struct {
		ID    string
		Cents int
	}

	charge := core.WrapOnce(locker,
		func(c Charge) string { return core.Name("charge", c.ID) },
		func(ctx context.Context, _ Charge) (string, error) {
			fmt.Println("charging under the key", core.OnceKey(ctx))
			return "receipt 1", nil
		})

	for _, cents := range []int{1999, 1999, 5} {
		fmt.Println(charge(context.Background(), Charge{"m-1", cents}))
	}
	// Output:
	// charging under the key charge:m-1
	// receipt 1 <nil>
	// receipt 1 <nil>
	//  redlatch: key was used with another fingerprint
}

// A charge timed out, and the provider's records show that it went through.
func ExampleLocker_Resolve() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()
	charge := func(context.Context) ([]byte, error) { return nil, core.ErrOutcomeUnknown }
	_, _, _ = locker.Once(ctx, "charge:m-1", nil, charge)

	for record, err := range locker.Unresolved(ctx, "charge:") {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(record.Key, locker.Resolve(ctx, record.Key, record.Attempt, []byte("receipt 1")))
	}

	record, _ := locker.InspectOnce(ctx, "charge:m-1")
	receipt, _, err := locker.Once(ctx, "charge:m-1", nil, charge)
	fmt.Println(record.State, string(receipt), err)
	// Output:
	// charge:m-1 <nil>
	// done receipt 1 <nil>
}

// Code that is called both with and without the lock.
func ExampleLocker_Enclosing() {
	locker, stop := newLocker()
	defer stop()

	debit := func(ctx context.Context) error {
		lock, _ := locker.Enclosing(ctx, "account:ann")
		fence, err := lock.FenceOf(ctx, "account:ann")
		fmt.Println("debiting with a fence:", fence > 0)
		return err
	}
	lockedDebit := func(ctx context.Context) error {
		if _, held := locker.Enclosing(ctx, "account:ann"); held {
			return debit(ctx)
		}
		return locker.Do(ctx, "account:ann", debit)
	}

	fmt.Println(lockedDebit(context.Background()))
	fmt.Println(locker.DoAll(context.Background(), []string{"account:ann", "account:bob"}, lockedDebit))
	// Output:
	// debiting with a fence: true
	// <nil>
	// debiting with a fence: true
	// <nil>
}

// One request reserves a seat, and a later one, on any instance, prolongs that.
func ExampleLocker_Extend() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	seat, _ := locker.TryLock(ctx, "seat:7", core.WithoutRenewal(), core.WithTTL(time.Minute))
	fmt.Println(locker.Extend(ctx, "seat:7", seat.Token(), 10*time.Minute))
	fmt.Println(locker.Extend(ctx, "seat:7", "a guess", 10*time.Minute))
	// Output:
	// <nil>
	// redlatch: lock is not held
}

func ExampleLocker_Shutdown() {
	locker, stop := newLocker()
	defer stop() // closes the Redis client, last
	lock, _ := locker.Lock(context.Background(), "report")
	go lock.Unlock(context.Background()) //nolint:errcheck // stands for work that is about to end

	ctx, cancel := context.WithTimeout(context.Background(), 25*time.Second)
	defer cancel()
	fmt.Println(locker.Shutdown(ctx))
	fmt.Println("the hold has ended:", lock.Context().Err() != nil)
	_, err := locker.TryLock(ctx, "report")
	fmt.Println(err)
	// Output:
	// <nil>
	// the hold has ended: true
	// redlatch: locker is closed
}

// A transfer sends each account's own fence with the write to it.
func ExampleLock_FenceOf() {
	locker, stop := newLocker()
	defer stop()
	accounts := []string{"account:ann", "account:bob"}

	stored := map[string]int64{} // the fence column of the accounts table
	transfer := func(ctx context.Context) error {
		lock, _ := core.FromContext(ctx)
		for _, account := range accounts {
			fence, err := lock.FenceOf(ctx, account)
			if err != nil {
				return err
			}
			fmt.Println(account, "has a higher fence:", fence > stored[account])
			stored[account] = fence
		}
		return nil
	}

	for range 2 {
		if err := locker.DoAll(context.Background(), accounts, transfer); err != nil {
			fmt.Println(err)
		}
	}
	// Output:
	// account:ann has a higher fence: true
	// account:bob has a higher fence: true
	// account:ann has a higher fence: true
	// account:bob has a higher fence: true
}

// The key goes into the work's own transaction, so a rerun finds what was done.
func ExampleOnceKey() {
	locker, stop := newLocker()
	defer stop()

	payouts := map[string]bool{} // a table with a unique index on the key
	pay := func(ctx context.Context) ([]byte, error) {
		key := core.OnceKey(ctx)
		if payouts[key] {
			return []byte("found " + key), nil
		}
		payouts[key] = true
		fmt.Println("inserted", key)
		return nil, fmt.Errorf("the commit timed out: %w", core.ErrOutcomeUnknown)
	}

	_, _, _ = locker.Once(context.Background(), "payout:7", nil, pay, core.WithRerun())
	result, _, err := locker.Once(context.Background(), "payout:7", nil, pay, core.WithRerun())
	fmt.Println(string(result), err)
	// Output:
	// inserted payout:7
	// found payout:7 <nil>
}

// The first attempt fails before it has changed anything, and the second after it may have.
func ExampleNothingDone() {
	locker, stop := newLocker()
	defer stop()

	for range 3 {
		_, _, err := locker.Once(context.Background(), "refund:5", nil, func(ctx context.Context) ([]byte, error) {
			if core.Attempt(ctx) == 1 {
				core.NothingDone(ctx)
				return nil, errors.New("the order could not be read")
			}
			return nil, errors.New("the provider timed out")
		})
		fmt.Println(err)
	}
	// Output:
	// the order could not be read
	// the provider timed out
	// redlatch: outcome of an earlier attempt is unknown
}

// The provider has no such refund, so let its retry run.
func ExampleLocker_ForgetUnknown() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()
	_, _, _ = locker.Once(ctx, "refund:9", nil, func(context.Context) ([]byte, error) {
		return nil, errors.New("the provider timed out")
	})

	fmt.Println(locker.ForgetUnknown(ctx, "refund:9", 1))
	result, _, _ := locker.Once(ctx, "refund:9", nil, func(context.Context) ([]byte, error) { return []byte("refunded"), nil })
	fmt.Println(string(result))
	fmt.Println(locker.ForgetUnknown(ctx, "refund:9", 1))
	// Output:
	// <nil>
	// refunded
	// redlatch: lock is not held: the key's outcome is not unknown: it is done
}

// How far has this job come?
func ExampleLocker_InspectOnce() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()

	status := func() {
		record, err := locker.InspectOnce(ctx, "export:7")
		if err != nil {
			fmt.Println("no record:", errors.Is(err, core.ErrNotHeld))
			return
		}
		fmt.Println("attempt", record.Attempt, "is", record.State)
	}

	status()
	_, _, _ = locker.Once(ctx, "export:7", nil, func(context.Context) ([]byte, error) {
		status()
		return []byte("export-7.csv"), nil
	})
	status()
	// Output:
	// no record: true
	// attempt 1 is running
	// attempt 1 is done
}

// Which refunds must be looked up at the provider?
func ExampleLocker_Unresolved() {
	locker, stop := newLocker()
	defer stop()
	ctx := context.Background()
	for key, outcome := range map[string]error{
		"refund:1": nil,
		"refund:3": context.DeadlineExceeded,
		"charge:4": context.DeadlineExceeded,
	} {
		_, _, _ = locker.Once(ctx, key, nil, func(context.Context) ([]byte, error) { return nil, outcome })
	}

	for record, err := range locker.Unresolved(ctx, "refund:") {
		if err != nil {
			log.Print(err)
			return
		}
		fmt.Println(record.Key, record.State, record.Attempt)
	}
	// Output: refund:3 unknown 1
}

// The grace covers the default lease of ten seconds, and ten more in which a deposed master
// may still answer. It needs a real Redis.
func ExampleWithFailoverGrace() {
	rdb := redis.NewFailoverClient(&redis.FailoverOptions{MasterName: "locks", SentinelAddrs: []string{"sentinel:26379"}})
	defer rdb.Close()
	locker, err := core.New(rdb, core.WithFailoverGrace(20*time.Second))
	if err != nil {
		log.Print(err)
		return
	}
	defer locker.Close()

	// A wait that is longer than the grace outlasts it. A shorter one may get ErrUnavailable.
	err = locker.Do(context.Background(), "payouts", func(ctx context.Context) error {
		fmt.Println("paying out")
		return ctx.Err()
	}, core.WithWait(time.Minute))
	if err != nil {
		log.Print(err)
	}
}
