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
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

const (
	mebibyte    = 1 << 20
	memoryLimit = 512 * mebibyte
	shopHolds   = 100

	// memoryCeiling is where the server is killed, as a container's would be. That
	// spares the machine.
	memoryCeiling = 4 * memoryLimit
)

// serveShop is a server with an Idempotent route, which holds unrelated locks.
// GET /lost releases those and says how many it had lost.
func serveShop(listener net.Listener, target string) error {
	l, closeIt := newLocker(target, unlogged)
	defer closeIt()
	locks, mux := make(holds, shopHolds), http.NewServeMux()
	locks.take(context.Background(), l)
	mux.Handle("POST /", httplock.Idempotent(l, "shop")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		pay(w, r)
	})))
	mux.HandleFunc("GET /lost", func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, locks.release()) })
	return http.Serve(listener, mux)
}

func (r *run) bodies() error {
	row := fmt.Sprint(200/r.shrink, " bodies at once")
	_, err := r.tabulate("JSON bodies of 8 MiB, GOMEMLIMIT=512MiB, killed at 2 GiB",
		[]string{"peak memory, MiB", "served", "503 within 1 s", "neither", "held locks lost"}, min(5, r.rounds), []entry{onOwnRedis(row, r.bodiesOnce)})
	return err
}

func (r *run) bodiesOnce(server *redistest.Server) ([]float64, error) {
	shop, err := spawn(shopRole, server.Addr, "GOMEMLIMIT="+strconv.Itoa(memoryLimit))
	if err != nil {
		return nil, err
	}
	defer shop.stop()
	peak := shop.peakMemory()
	gauge := watch(func(context.Context) error {
		if now := shop.peakMemory(); now > peak {
			peak = now
		}
		if peak > memoryCeiling {
			shop.kill()
		}
		return nil
	})
	item := []byte(payment + ",")
	body := append([]byte("["), bytes.Repeat(item, (8*mebibyte-1)/len(item))...)
	body[len(body)-1] = ']'

	var refused atomic.Int64
	n := 200 / r.shrink
	served := atOnce(n, func(i int) error {
		start := time.Now()
		err := upload(shop.addr, strconv.Itoa(i), body)
		if errors.Is(err, refusal(http.StatusServiceUnavailable)) && time.Since(start) <= time.Second {
			refused.Add(1)
		}
		return err
	})
	lost := lostBy(shop.addr)
	gauge.stop()
	return []float64{peak / mebibyte, served, float64(refused.Load()), float64(int64(n)-refused.Load()) - served, lost}, nil
}

// upload reads while it writes, since a refusal may come before the body is sent.
func upload(addr, key string, body []byte) error {
	conn, err := net.DialTimeout("tcp", addr, redistest.Patience)
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetDeadline(time.Now().Add(redistest.Patience)); err != nil {
		return err
	}
	go func() { _, _ = (&net.Buffers{[]byte(requestHead("/", key, len(body))), body}).WriteTo(conn) }()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err == nil && response.StatusCode != http.StatusOK {
		return refusal(response.StatusCode)
	}
	return err
}

// lostBy asks a shop for its lost locks. One that does not answer has lost all.
func lostBy(addr string) (lost float64) {
	response, err := (&http.Client{Timeout: lease}).Get("http://" + addr + "/lost")
	if err != nil {
		return shopHolds
	}
	defer response.Body.Close()
	if _, err := fmt.Fscan(response.Body, &lost); err != nil {
		return shopHolds
	}
	return lost
}
