package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// recordSize is the growth of Redis over many records, each with a key as long as a UUID.
func (r *run) recordSize() error {
	row := fmt.Sprintf("a 36-byte key, one header and a %d-byte body", len(receipt))
	_, err := r.tabulate("A record", []string{"bytes of Redis memory"}, 1, []entry{onOwnRedis(row, func(server *redistest.Server) ([]float64, error) {
		l, closeIt := newLocker(server.Addr)
		defer closeIt()
		handler, n, before := httplock.Idempotent(l, "shop")(http.HandlerFunc(pay)), 50_000/r.shrink, info(server, "used_memory")
		err := inParallel(n, func(i int) error { return post(context.Background(), handler, fmt.Sprintf("%036d", i), len(receipt)) })
		return []float64{(info(server, "used_memory") - before) / float64(n)}, err
	})})
	return err
}

// reports is an Idempotent route that calls first, and then answers with 1 MB.
func reports(l *core.Locker, first func()) http.Handler {
	report := bytes.Repeat([]byte("x"), megabyte)
	return httplock.Idempotent(l, "reports")(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		first()
		_, _ = w.Write(report)
	}))
}

// otherRoute is one client that locks one name, request after request.
func otherRoute(l *core.Locker) *bystander {
	handler := httplock.Lock(l, "order:{header:Idempotency-Key}")(http.HandlerFunc(pay))
	return watch(func(ctx context.Context) error { return post(ctx, handler, "1", len(receipt)) })
}

// warm gives a Locker the concurrent calls that one in service has seen.
func (r *run) warm(l *core.Locker) {
	_, _ = r.rate(16, lockAll(1, false)(l))
}

func (r *run) retries() error {
	row := fmt.Sprint(crowdOf/r.shrink, " retries at once")
	_, err := r.tabulate("One record of 1 MB",
		[]string{"Redis's peak, MB", "not replayed", "other route: refused", "other route: longest, ms"}, min(r.rounds, 3), []entry{onOwnRedis(row, r.retriesOnce)})
	return err
}

func (r *run) retriesOnce(server *redistest.Server) ([]float64, error) {
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience)
	defer cancel()
	l, closeIt := newLocker(server.Addr, unlogged)
	defer closeIt()
	r.warm(l)
	var runs atomic.Int64
	handler, n := reports(l, func() { runs.Add(1) }), crowdOf/r.shrink
	ask := func(int) error { return post(ctx, handler, "1", megabyte) }
	if err := ask(0); err != nil {
		return nil, err
	}
	other := otherRoute(l)
	replayed := atOnce(n, ask) - float64(runs.Load()-1)
	other.stop()
	return []float64{info(server, "used_memory_peak") / megabyte, float64(n) - replayed, other.failures(), milliseconds(other.longest)}, nil
}

func (r *run) uplink() error {
	row := fmt.Sprint(400/r.shrink, " answers at once")
	_, err := r.tabulate("Answers of 1 MB, stored over 1 Gbit/s",
		[]string{"storing, ms", "not stored", "other route: longest, ms", "met its own lock", "refused in all"}, 1, []entry{onOwnRedis(row, r.uplinkOnce)})
	return err
}

func (r *run) uplinkOnce(server *redistest.Server) ([]float64, error) {
	narrow, err := spawn(gigabitRole, server.Addr)
	if err != nil {
		return nil, err
	}
	defer narrow.stop()
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience)
	defer cancel()
	l, closeIt := newLocker(narrow.addr, unlogged)
	defer closeIt()
	r.warm(l)

	// The handlers end together, so that no claim has to wait behind a record.
	var running atomic.Int64
	n, answer, answered := 400/r.shrink, make(chan struct{}), make(chan float64, 1)
	handler := reports(l, func() { running.Add(1); <-answer })
	go func() {
		answered <- atOnce(n, func(i int) error { return post(ctx, handler, strconv.Itoa(i), megabyte) })
	}()
	claiming, stopClaiming := context.WithTimeout(ctx, 5*time.Second)
	defer stopClaiming()
	await(claiming, poll, func() bool { return running.Load() == int64(n) })

	other, start, stored := otherRoute(l), time.Now(), 0
	close(answer)
	await(ctx, r.timeout()/20, func() bool {
		stored = max(stored, largeRecords(ctx, server))
		return stored == n
	})
	took := time.Since(start)
	other.stop()
	within(stranded, func() { <-answered })
	return []float64{
		milliseconds(took), float64(n - stored), milliseconds(other.longest), count(other.results, refusal(http.StatusConflict)), other.failures(),
	}, nil
}

// largeRecords counts the Once records that hold a report.
func largeRecords(ctx context.Context, server *redistest.Server) int {
	const script = `local n = 0
for _, key in ipairs(redis.call('KEYS', '*\31r')) do
  if redis.call('STRLEN', key) >= tonumber(ARGV[1]) then n = n + 1 end
end
return n`
	n, _ := server.Admin.Eval(ctx, script, nil, megabyte).Int()
	return n
}
