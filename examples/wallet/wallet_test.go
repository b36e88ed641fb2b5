//go:build linux

package main

import (
	"errors"
	"net/http"
	"syscall"
	"testing"

	"github.com/redlatch/redlatch/internal/redistest"
)

func TestAnswers(t *testing.T) {
	postgres, _ := startPostgres(t)
	in := newInstance(t, postgres, "") // on the embedded Redis
	paid := answerTo(entry{1, transfer{"a0", "a1", 600}, true})
	expect := func(account, key, body string, want answer) {
		t.Helper()
		if got := in.post(t.Context(), account, key, body); got.status != want.status || want.body != "" && got.body != want.body {
			t.Errorf("%s with the key %s: got %v, want %v", body, key, got, want)
		}
	}
	expect("a0", `q1`, `{"to":"a1","cents":600}`, paid)
	expect("a0", `"q1"`, `{"cents":600, "to":"a1"}`, paid)
	expect("a0", `q1`, `{"to":"a1","cents":1}`, answer{status: 422})
	expect("a0", `q2`, `{"from":"a2","to":"a1","cents":600}`, answerTo(entry{2, transfer{"a0", "a1", 600}, false}))
	expect("a1", `q1`, `{"to":"a0","cents":1600}`, answerTo(entry{3, transfer{"a1", "a0", 1600}, true}))
	expect("nobody", `q3`, `{"to":"a1","cents":1}`, answer{status: 401})
	expect("a0", `q4`, `{"to":"nobody","cents":1}`, answer{status: 404})
	for key, body := range map[string]string{
		"b1": `{"to":"a0","cents":1}`, "b2": `{"to":"a1","cents":-1}`, "b3": `{"to":"a1","cents":0.5}`,
		"b4": `{"cents":1}`, "b5": `{"to":"a\u0000","cents":1}`, "b6": `{"to":"a1","To":"a2","cents":1}`,
	} {
		expect("a0", key, body, answer{status: 400})
	}

	// The embedded Redis keeps nothing, so these come from the ledger.
	ok(t, in.end(syscall.SIGTERM))
	in.start(t)
	expect("a0", `q2`, `{"to":"a1","cents":600}`, answerTo(entry{2, transfer{"a0", "a1", 600}, false}))
	expect("a0", `q1`, `{"to":"a1","cents":600}`, paid)
	expect("a1", `q1`, `{"to":"a0","cents":1}`, answer{status: 422})
}

func TestOvertakenHolderBooksNothing(t *testing.T) {
	_, db := startPostgres(t)
	_, err := book(t.Context(), db, "later", transfer{"a1", "a2", 1}, map[string]int64{"a1": 7, "a2": 7})
	ok(t, err)
	if _, err := book(t.Context(), db, "paused", transfer{"a0", "a1", 1}, map[string]int64{"a0": 6, "a1": 6}); !errors.Is(err, errOvertaken) {
		t.Errorf("got %v", err)
	}
	if entries := ledger(t, db); len(entries) != 1 {
		t.Errorf("the ledger is %v", entries)
	}
}

func TestReadinessAndShutdown(t *testing.T) {
	postgres, _ := startPostgres(t)
	server := redistest.Start(t)
	proxy := redistest.NewProxy(t, server.Addr)
	in := newInstance(t, postgres, "redis://"+proxy.Addr)
	proxy.Set(redistest.Always(redistest.Reset))
	if status := in.readiness(); status != http.StatusServiceUnavailable {
		t.Errorf("without Redis the probe answers %d", status)
	}
	proxy.Set(nil)
	redistest.Await(t, "it is ready", func() bool { return in.readiness() == http.StatusOK })

	// The client gets its answer, and Redis does not, until the instance has stopped serving.
	proxy.Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "store") || redistest.Carries(request, "restore") {
			return redistest.Reset
		}
		return redistest.Pass
	})
	if got := in.post(t.Context(), "a0", "k", `{"to":"a1","cents":1}`); got.status != http.StatusCreated {
		t.Fatal(got)
	}
	exited := make(chan error, 1)
	go func() { exited <- in.end(syscall.SIGTERM) }()
	redistest.Await(t, "it has stopped serving", func() bool { return in.readiness() == 0 })
	proxy.Set(nil)
	ok(t, redistest.Receive(t, exited))
	if record, err := lockerOn(t, server).InspectOnce(t.Context(), "transfer:a0:k"); record.State != "done" {
		t.Errorf("the record is %v, %v", record, err)
	}
}
