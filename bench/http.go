package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

const (
	byHand      = "by hand"
	connections = 64
	payment     = `{"amount":1999,"currency":"EUR","order":"A-1001"}`
	receipt     = `{"id":"pay_0001","status":"paid","amount":1999,"currency":"EUR"}`
)

func pay(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = io.WriteString(w, receipt)
}

// guardByHand is the middleware that one would write with the plain recipe.
func guardByHand(rdb redis.UniversalClient, w http.ResponseWriter, r *http.Request, id string, next func()) {
	unlock, _ := tryPlain(r.Context(), rdb, "order:"+id)
	if unlock == nil {
		w.WriteHeader(http.StatusConflict)
		return
	}
	defer func() { _ = unlock() }()
	next()
}

// Each router serves /ours/{id} behind redlatch and /hand/{id} behind guardByHand.
var routers = []struct {
	name  string
	build func(*core.Locker, redis.UniversalClient) http.Handler
}{
	{"net/http", func(l *core.Locker, rdb redis.UniversalClient) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("POST /ours/{id}", httplock.Lock(l, "order:{id}")(http.HandlerFunc(pay)))
		mux.HandleFunc("POST /hand/{id}", func(w http.ResponseWriter, r *http.Request) {
			guardByHand(rdb, w, r, r.PathValue("id"), func() { pay(w, r) })
		})
		return mux
	}},
	{"Gin", func(l *core.Locker, rdb redis.UniversalClient) http.Handler {
		gin.SetMode(gin.ReleaseMode)
		r := gin.New()
		r.POST("/ours/:id", ginlock.Lock(l, "order:{id}"), gin.WrapF(pay))
		r.POST("/hand/:id", func(c *gin.Context) {
			guardByHand(rdb, c.Writer, c.Request, c.Param("id"), c.Next)
			c.Abort()
		}, gin.WrapF(pay))
		return r
	}},
	{"Echo", func(l *core.Locker, rdb redis.UniversalClient) http.Handler {
		e, h := echo.New(), echo.WrapHandler(http.HandlerFunc(pay))
		e.POST("/ours/:id", h, echolock.Lock(l, "order:{id}"))
		e.POST("/hand/:id", h, func(next echo.HandlerFunc) echo.HandlerFunc {
			return func(c echo.Context) (err error) {
				guardByHand(rdb, c.Response(), c.Request(), c.Param("id"), func() { err = next(c) })
				return err
			}
		})
		return e
	}},
}

func (r *run) http() error {
	for _, router := range routers {
		if err := r.race(router.name+", 64 connections", 1.3, router.build, true); err != nil {
			return err
		}
	}
	return nil
}

// idempotentByHand claims and reads in one command, SET NX GET, so it needs as
// few round trips as redlatch. It has no fingerprint and no renewal.
func idempotentByHand(rdb redis.UniversalClient) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		key := "idempotent:" + r.Header.Get("Idempotency-Key")
		stored, err := rdb.SetArgs(r.Context(), key, "", redis.SetArgs{Mode: "NX", Get: true, TTL: lease}).Result()
		if errors.Is(err, redis.Nil) {
			recorder := httptest.NewRecorder()
			pay(recorder, r)
			stored = recorder.Body.String()
			err = rdb.Set(r.Context(), key, stored, 24*time.Hour).Err()
		}
		if err != nil || stored == "" {
			w.WriteHeader(http.StatusConflict)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, stored)
	}
}

func (r *run) idempotent() error {
	build := func(l *core.Locker, rdb redis.UniversalClient) http.Handler {
		mux := http.NewServeMux()
		mux.Handle("POST /ours/{id}", httplock.Idempotent(l, "shop")(http.HandlerFunc(pay)))
		mux.Handle("POST /hand/{id}", idempotentByHand(rdb))
		return mux
	}
	if err := r.race("Idempotent, first requests", 1.15, build, true); err != nil {
		return err
	}
	if err := r.race("Idempotent, replays", 1.15, build, false); err != nil {
		return err
	}

	// What a record costs: the growth of Redis over many, each with a UUID-long key.
	l, closeIt := newLocker(r.redis.Addr)
	defer closeIt()
	handler, n := build(l, nil), 50_000/r.shrink
	if err := r.empty(); err != nil {
		return err
	}
	before := info(r.redis, "used_memory")
	err := inParallel(n, func(i int) error {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/ours/1", nil)
		request.Header.Set("Idempotency-Key", fmt.Sprintf("%036d", i))
		if handler.ServeHTTP(w, request); w.Code != http.StatusOK {
			return errors.New(w.Body.String())
		}
		return nil
	})
	fmt.Printf("\nA record with a 36-byte key, one header and a %d-byte body takes %.0f bytes of Redis memory.\n",
		len(receipt), (info(r.redis, "used_memory")-before)/float64(n))
	return err
}

// race compares /ours with /hand. With fresh, each request has a new id and key;
// otherwise each connection repeats its own.
func (r *run) race(title string, bound float64, build func(*core.Locker, redis.UniversalClient) http.Handler, fresh bool) error {
	l, closeIt := newLocker(r.redis.Addr)
	defer closeIt()
	rdb := endpoint{addr: r.redis.Addr}.goRedis()
	defer rdb.Close()
	server := httptest.NewServer(build(l, rdb))
	defer server.Close()
	load := func(path string) func() ([]float64, error) {
		return func() ([]float64, error) { return r.load(server.Listener.Addr().String(), path, fresh) }
	}
	m, err := r.compare(title, []string{"thousand requests/s"}, r.rounds, r.entered([]entry{{ours, load("/ours/")}, {byHand, load("/hand/")}}))
	if err == nil {
		r.atLeast(bound, title+" ÷ by hand", m.ratio(ours, byHand))
	}
	return err
}

// load is a bare HTTP client, which leaves the processor to the server.
func (r *run) load(addr, path string, fresh bool) ([]float64, error) {
	var conns []*bufio.ReadWriter
	for range connections {
		conn, err := net.Dial("tcp", addr)
		if err != nil {
			return nil, err
		}
		defer conn.Close()
		if err := conn.SetDeadline(time.Now().Add(2*r.span + time.Minute)); err != nil {
			return nil, err
		}
		conns = append(conns, bufio.NewReadWriter(bufio.NewReader(conn), bufio.NewWriter(conn)))
	}
	var ids atomic.Int64
	return r.rate(connections, func(_ context.Context, worker int) error {
		id, conn := strconv.Itoa(worker), conns[worker]
		if fresh {
			id = strconv.FormatInt(ids.Add(1), 10)
		}
		_, _ = conn.WriteString(requestHead(path+id, id, len(payment)) + payment)
		if err := conn.Flush(); err != nil {
			return err
		}
		if status, err := conn.ReadSlice('\n'); !bytes.HasPrefix(status, []byte("HTTP/1.1 200")) {
			return errors.Join(fmt.Errorf("got %q", status), err)
		}
		if rest, err := conn.ReadSlice('}'); !bytes.HasSuffix(rest, []byte(receipt)) {
			return errors.Join(fmt.Errorf("got %q", rest), err)
		}
		return nil
	})
}
