package core_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// Every literal here is a stored format: two releases must agree on it.
func TestStoredFormatsGolden(t *testing.T) {
	w, _ := private(t)
	w.prefix = "lock:"
	l := must(core.New(w.rdb, unhurried))(w)
	defer func() { _ = l.Close() }()
	const lock, side = "lock:order:42", "lock:{2245}order:42\x1f"
	members := func(key string) string { return fmt.Sprintf("%q", w.rdb.ZRange(bg, key, 0, -1).Val()) }
	list := func(items ...string) string { return fmt.Sprintf("%q", items) }
	nearNow := func(key, member string, unit, offset time.Duration, sign float64) {
		w.Helper()
		at := time.Unix(0, 0).Add(time.Duration(sign*w.rdb.ZScore(bg, key, member).Val()) * unit)
		equal(w, (time.Until(at)-offset).Abs() < time.Minute, true)
	}

	k := w.take(l, "order:42", core.WithOwner("me"), core.WithMinHold(time.Hour))
	equal(w, w.rdb.Get(bg, lock).Val(), k.Token()[:36]+" me")
	equal(w, fmt.Sprint(must(k.Fence(bg))(w)), w.rdb.Get(bg, side+"f").Val())
	equal(w, members(side+"h"), list("\x1f"+k.Token()))
	nearNow(side+"h", "\x1f"+k.Token(), time.Millisecond, time.Hour, -1)
	w.ok(k.Unlock(bg))
	equal(w, w.rdb.Get(bg, lock).Val(), k.Token()+"\x1freleased")

	sub := w.rdb.Subscribe(bg, l.Channel())
	defer func() { _ = sub.Close() }()
	must(sub.Receive(bg))(w)
	waiter := w.queue(bg, l, "order:42", core.WithLimit(3), core.WithTTL(time.Hour))
	equal(w, l.Channel(), "lock:wake:"+l.Channel()[len(l.Channel())-36:])
	queue := w.rdb.ZRange(bg, side+"q", 0, -1).Val()
	nearNow(side+"q", queue[0], time.Millisecond, 0, -1)
	nearNow(side+"q", queue[1], time.Microsecond, 0, 1)
	equal(w, list(w.keys()...), list(lock, side+"f", side+"q"))
	w.ok(l.ForceUnlock(bg, "order:42"))
	k = w.granted(waiter)
	equal(w, list(queue...), list(l.Channel(), l.Channel()+"\x1fredlatch:limit:3\x1f3600000\x1f"+k.Token()))
	equal(w, redistest.Receive(w, sub.Channel()).Payload, k.Token()+"\x1f"+lock)
	equal(w, w.rdb.Get(bg, lock).Val(), "redlatch:limit:3")
	equal(w, members(side+"h"), list(k.Token()))
	w.ok(k.Extend(bg, time.Hour))
	nearNow(side+"h", k.Token(), time.Millisecond, time.Hour, 1)
	w.ok(k.Unlock(bg))

	k = w.take(l, "order:42", shared)
	equal(w, w.rdb.Get(bg, lock).Val(), "redlatch:shared")
	w.ok(k.Unlock(bg))

	const record = "lock:{9159}once\x1fpay:1\x1fr"
	const digest = "2cf24dba5fb0a30e26e83b2ac5b9e29e1b161e5c1fa7425e73043362938b9824" // SHA-256 of "hello"
	failed := "1 failed 1 " + digest + " 019b5566-0000-7000-8000-000000000001\n"
	w.ok(w.rdb.Set(bg, record, failed, time.Minute).Err())
	var tail string
	w.ok(onceErr(l.Once(bg, "pay:1", []byte("hello"), func(context.Context) ([]byte, error) {
		tail = digest + " " + w.rdb.Get(bg, "lock:once\x1fpay:1").Val()[:36] + "\n"
		equal(w, w.rdb.Get(bg, record).Val(), "1 running 2 "+tail+failed)
		return []byte("hello"), nil
	})))
	equal(w, w.rdb.Get(bg, record).Val(), "1 done 2 "+tail+"3610a686hello")
}
