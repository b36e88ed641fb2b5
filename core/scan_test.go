package core_test

import (
	"bytes"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

// One timeout covers the names that are looked up together, so their number must not
// grow with the page that SCAN returns. miniredis returns all keys in one.
func TestListLooksUpFewNamesAtATime(t *testing.T) {
	everywhere(t, func(w *world) {
		l, pipe := w.locker(core.WithTimeout(time.Minute)), w.rdb.Pipeline()
		for _, name := range numbered(300) {
			pipe.Set(bg, w.prefix+name, "token", time.Hour)
		}
		must(pipe.Exec(bg))(w)

		names := map[string]bool{}
		for info, err := range l.List(bg, "") {
			w.ok(err)
			names[info.Name] = true
		}
		equal(w, len(names), 300)

		for _, name := range numbered(300) {
			pipe.Del(bg, w.prefix+name)
		}
		seenHeld := 0
		for _, err := range l.List(bg, "") {
			w.ok(err)
			must(pipe.Exec(bg))(w) // empty after the first time
			seenHeld++
		}
		if seenHeld == 0 || seenHeld > 128 {
			w.Fatalf("%d were looked up together", seenHeld)
		}
	})
}

func TestScansRideOutARefusalThatPasses(t *testing.T) {
	scans := map[string]func(*world, *core.Locker) string{
		"Unresolved": func(w *world, l *core.Locker) string { return w.unresolved(l, "") },
		"List": func(w *world, l *core.Locker) (found string) {
			for info, err := range l.List(bg, "") {
				w.ok(err)
				found += fmt.Sprint(info.Name, "#", len(info.Holders))
			}
			return found
		},
	}
	for name, scan := range scans {
		t.Run(name, func(t *testing.T) {
			w, server := private(t, "lua-time-limit 1")
			l, proxy := w.proxied(core.WithTimeout(time.Minute))
			panicOnce(l, "k")
			w.ok(w.rdb.Set(bg, w.prefix+"k", "token", time.Hour).Err())
			w.occupy(server)
			var refusals atomic.Int64
			proxy.BeforeReply(func(reply []byte) {
				if bytes.HasPrefix(reply, []byte("-BUSY")) && refusals.Add(1) == 6 { // more than go-redis would try
					_ = server.Admin.ScriptKill(bg).Err()
				}
			})
			equal(w, scan(w, l), "k#1")
		})
	}
}

// occupy has the server answer BUSY until SCRIPT KILL.
func (w *world) occupy(server *redistest.Server) {
	w.Helper()
	must(server.Admin.Ping(bg).Result())(w) // a connection made later could not shake hands
	conn := must(net.Dial("tcp", server.Addr))(w)
	w.Cleanup(func() { _ = conn.Close() })
	must(fmt.Fprint(conn, "EVAL \"while true do end\" 0\r\n"))(w)
	await(w, "Redis is busy", func() bool { return redis.HasErrorPrefix(server.Admin.Get(bg, "k").Err(), "BUSY") })
}
