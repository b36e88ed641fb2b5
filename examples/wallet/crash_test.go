//go:build linux

package main

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// A bank is three instances and their servers, with clients that retry until they are answered.
type bank struct {
	*testing.T
	db        *pgxpool.Pool
	redis     *redistest.Server
	locker    *core.Locker
	instances []proxied

	mu      sync.Mutex
	settled map[string]outcome // by the ledger's key
}

// Each instance reaches its servers through proxies, which see how far a request has come.
type proxied struct {
	*instance
	toPostgres, toRedis *redistest.Proxy
}

type outcome struct {
	asked transfer
	got   answer
}

// A fault is done to one instance.
type fault func(*bank, proxied)

func TestEveryTransferHappensOnce(t *testing.T) {
	b := newBank(t)
	kills := []fault{killQueued, killMidTransaction, killAfterCommit}
	b.run(1000, append(slices.Repeat(kills, 3), pausePastLease, restartRedisEmpty, restartRedisEmpty, terminate))
	for _, wrong := range b.audit() {
		t.Error(wrong)
	}
}

func TestWithoutTheUniqueIndexOneHappensTwice(t *testing.T) {
	b := newBank(t)
	_, err := b.db.Exec(t.Context(), `ALTER TABLE ledger DROP CONSTRAINT ledger_key_key`)
	ok(t, err)
	b.run(100, []fault{killAfterCommit})
	if wrong := b.audit(); !strings.Contains(fmt.Sprint(wrong), "has 2 entries") {
		t.Errorf("the audit finds %q", wrong)
	}
}

func newBank(t *testing.T) *bank {
	postgres, db := startPostgres(t)
	b := &bank{T: t, db: db, redis: redistest.Start(t), settled: map[string]outcome{}}
	b.locker = lockerOn(t, b.redis)
	for range 3 {
		toPostgres, toRedis := redistest.NewProxy(t, postgres), redistest.NewProxy(t, b.redis.Addr)
		b.instances = append(b.instances, proxied{newInstance(t, toPostgres.Addr, "redis://"+toRedis.Addr), toPostgres, toRedis})
	}
	return b
}

func lockerOn(t *testing.T, server *redistest.Server) *core.Locker {
	locker, err := core.New(server.Admin, core.WithTimeout(redistest.Patience), core.WithLogger(slog.New(slog.DiscardHandler)))
	ok(t, err)
	t.Cleanup(func() { _ = locker.Close() })
	return locker
}

// run spreads the faults, in random order, over at least so many transfers.
func (b *bank) run(transfers int, faults []fault) {
	var clients sync.WaitGroup
	var enough atomic.Bool
	defer clients.Wait()
	defer enough.Store(true)
	for client := range 16 {
		clients.Go(func() {
			for n := 0; !enough.Load() && !b.Failed(); n++ {
				b.send(fmt.Sprint(client, "-", n))
			}
		})
	}
	progress := func() {
		goal := b.count() + transfers/(len(faults)+1) + 1
		redistest.Await(b, "the transfers go on", func() bool { return b.count() >= goal })
	}
	for _, i := range rand.Perm(len(faults)) {
		progress()
		faults[i](b, b.instances[rand.N(len(b.instances))])
	}
	progress()
	b.Logf("%d faults in %d transfers", len(faults), b.count())
}

func (b *bank) count() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.settled)
}

// send is a client with one transfer. Each try goes to any instance, and spells the key either way.
func (b *bank) send(key string) {
	pair := rand.Perm(accounts)
	asked := transfer{fmt.Sprint("a", pair[0]), fmt.Sprint("a", pair[1]), 1 + rand.Int64N(opening/2)}
	var got answer
	answered := redistest.Poll(func() bool {
		ctx, cancel := context.WithTimeout(b.Context(), lease)
		defer cancel()
		got = b.instances[rand.N(len(b.instances))].post(ctx, asked.From,
			[]string{key, `"` + key + `"`}[rand.N(2)], fmt.Sprintf(`{"to":%q,"cents":%d}`, asked.To, asked.Cents))
		// Any 500, such as outcome_unknown, is final: the audit will find it untrue.
		return !slices.Contains([]int{0, http.StatusConflict, http.StatusServiceUnavailable}, got.status)
	})
	if !answered {
		b.Errorf("the key %s is never answered; last came %v", key, got)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.settled[core.Name("transfer", asked.From, key)] = outcome{asked, got}
}

// signalAt signals the instance when it next sends this text, and gives that request the fault.
func (b *bank) signalAt(in proxied, via *redistest.Proxy, text string, signal syscall.Signal, then redistest.Fault) {
	process, sent := in.cmd.Process, make(chan error, 1)
	var used atomic.Bool
	via.Set(func(request []byte) redistest.Fault {
		if !bytes.Contains(request, []byte(text)) || used.Swap(true) {
			return redistest.Pass
		}
		sent <- process.Signal(signal)
		return then
	})
	ok(b, redistest.Receive(b, sent))
}

func (b *bank) killAt(in proxied, via *redistest.Proxy, text string, then redistest.Fault) {
	b.signalAt(in, via, text, syscall.SIGKILL, then)
	_ = in.end(syscall.SIGKILL)
	in.start(b.T)
}

func killQueued(b *bank, in proxied) {
	b.killAt(in, in.toRedis, "\r\nsuspend\r\n", redistest.DropReply)
}

func killMidTransaction(b *bank, in proxied) {
	b.killAt(in, in.toPostgres, "commit\x00", redistest.Reset)
}

func killAfterCommit(b *bank, in proxied) {
	b.killAt(in, in.toPostgres, "commit\x00", redistest.DropReply)
}

// pausePastLease stops an instance that has its locks and fences, and is yet to write.
func pausePastLease(b *bank, in proxied) {
	b.signalAt(in, in.toPostgres, "begin\x00", syscall.SIGSTOP, redistest.Pass)
	owner := fmt.Sprint(":", in.cmd.Process.Pid)
	redistest.Await(b, "its leases have run out", func() bool {
		for info, err := range b.locker.List(b.Context(), "account:") {
			if err != nil || strings.HasSuffix(info.Holders[0].Owner, owner) {
				return false
			}
		}
		return true
	})
	goal := b.count() + 2*accounts
	redistest.Await(b, "the others go on without it", func() bool { return b.count() >= goal })
	ok(b, in.cmd.Process.Signal(syscall.SIGCONT))
}

func restartRedisEmpty(b *bank, _ proxied) { ok(b, b.redis.Restart()) }

func terminate(b *bank, in proxied) {
	ok(b, in.end(syscall.SIGTERM))
	in.start(b.T)
}

// audit returns all that is wrong, once the clients are done.
func (b *bank) audit() (wrong []string) {
	// Requests that their clients gave up on may still be running.
	for _, in := range b.instances {
		ok(b, in.end(syscall.SIGTERM))
	}
	redistest.Await(b, "no claim is left", func() bool { return len(b.redis.Admin.Keys(b.Context(), "lock:once*").Val()) == 0 })
	for record, err := range b.locker.Unresolved(b.Context(), "") {
		wrong = append(wrong, fmt.Sprint("left unknown: ", record, err))
	}

	entries, moved := ledger(b.T, b.db), map[string]int64{}
	if len(entries) != len(b.settled) {
		wrong = append(wrong, fmt.Sprintf("the ledger has %d keys, and the clients %d", len(entries), len(b.settled)))
	}
	for key, client := range b.settled {
		switch booked := entries[key]; {
		case len(booked) != 1:
			wrong = append(wrong, fmt.Sprintf("%s has %d entries", key, len(booked)))
		case booked[0].transfer != client.asked || client.got != answerTo(booked[0]):
			wrong = append(wrong, fmt.Sprintf("%s is booked as %v, and its client has %v", key, booked[0], client))
		}
		if client.got.status == http.StatusCreated {
			moved[client.asked.From] -= client.asked.Cents
			moved[client.asked.To] += client.asked.Cents
		}
	}
	for n := range accounts {
		account, cents := fmt.Sprint("a", n), int64(0)
		ok(b, b.db.QueryRow(b.Context(), `SELECT cents FROM accounts WHERE id = $1`, account).Scan(&cents))
		if want := opening + moved[account]; cents != want {
			wrong = append(wrong, fmt.Sprintf("%s has %d cents, and the clients' answers make it %d", account, cents, want))
		}
	}
	return wrong
}

func ledger(t *testing.T, db *pgxpool.Pool) map[string][]entry {
	rows, err := db.Query(t.Context(), `SELECT key, id, sender, recipient, cents, paid FROM ledger`)
	ok(t, err)
	entries := map[string][]entry{}
	for rows.Next() {
		var key string
		var e entry
		ok(t, rows.Scan(&key, &e.ID, &e.From, &e.To, &e.Cents, &e.Paid))
		entries[key] = append(entries[key], e)
	}
	ok(t, rows.Err())
	return entries
}
