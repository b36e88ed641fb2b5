package main

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// lossPause is how long a Redis that has restarted grants nothing.
const lossPause = 10 * time.Second

func (r *run) outage() error {
	const row = "Idempotent and Lock, failing open"
	_, err := r.tabulate("Redis refuses connections for 8 s, 100 requests/s",
		[]string{"median after one timeout, ms", "log lines", "guarded again after, ms", "requests failed"}, 1, []entry{onOwnRedis(row, r.outageOnce)})
	return err
}

// lineCount counts what a log handler writes, which is a line at a time.
type lineCount struct{ atomic.Int64 }

func (c *lineCount) Write(line []byte) (int, error) {
	c.Add(1)
	return len(line), nil
}

// visit is one request. It is guarded if both middlewares did their work.
type visit struct {
	began   time.Time
	took    time.Duration
	guarded bool
	err     error
}

type visitKey struct{}

func noteGuards(w http.ResponseWriter, r *http.Request) {
	_, locked := core.FromContext(r.Context())
	if v, ok := r.Context().Value(visitKey{}).(*visit); ok {
		v.guarded = locked && httplock.Attempt(r.Context()) > 0
	}
	_, _ = io.WriteString(w, receipt)
}

// arrive begins a request every 10 ms, however long the earlier ones take.
func arrive(handler http.Handler) (stop func() []*visit) {
	running, end := context.WithCancel(context.Background())
	var visits []*visit
	var all sync.WaitGroup
	all.Go(func() {
		for ticks := time.Tick(10 * time.Millisecond); running.Err() == nil; <-ticks {
			v, key := &visit{began: time.Now()}, strconv.Itoa(len(visits))
			visits = append(visits, v)
			all.Go(func() {
				ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), visitKey{}, v), redistest.Patience)
				defer cancel()
				v.err = post(ctx, handler, key, len(receipt))
				v.took = time.Since(v.began)
			})
		}
	})
	return func() []*visit {
		end()
		all.Wait()
		return visits
	}
}

func (r *run) outageOnce(server *redistest.Server) ([]float64, error) {
	var lines lineCount
	timeout := r.timeout()
	l, closeIt := newLocker(server.Addr, core.WithTimeout(timeout), core.WithLogger(slog.New(slog.NewTextHandler(&lines, nil))))
	defer closeIt()
	locked := httplock.Lock(l, "order:{header:Idempotency-Key}", httplock.WithFailOpen())(http.HandlerFunc(noteGuards))
	stop := arrive(httplock.Idempotent(l, "shop", httplock.WithFailOpen())(locked))

	time.Sleep(timeout / 4)
	server.Kill()
	gone := time.Now()
	time.Sleep(4 * timeout)
	err := server.Restart()
	back := time.Now()
	time.Sleep(r.scaled(lossPause) + 2*timeout)

	var during []float64
	var unguarded time.Duration
	failed := 0.0
	for _, v := range stop() {
		// One that begins in the last timeout may be cut short by Redis's return.
		if v.began.After(gone.Add(timeout)) && v.began.Before(back.Add(-timeout)) {
			during = append(during, milliseconds(v.took))
		}
		if !v.guarded {
			unguarded = max(unguarded, v.began.Sub(back))
		}
		if v.err != nil {
			failed++
		}
	}
	return []float64{quantile(during, 0.5), float64(lines.Load()), milliseconds(unguarded), failed}, err
}
