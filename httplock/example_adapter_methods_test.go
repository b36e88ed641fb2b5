package httplock_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/redlatch/redlatch/httplock"
)

// These examples stand apart so that the documentation shows all of ExampleAdapter's file,
// which it does only for a file with one example.

// Call and exchange are those of the example for Adapter.
func ExampleAdapter_Lock() {
	locker, stop := newLocker()
	defer stop()

	serve := httplock.Adapter[*exchange]{}.Lock(locker, "order:{id}")
	pay := func(c *Call) error {
		_, held := locker.Enclosing(c.R.Context(), "order:42")
		fmt.Println("held:", held)
		return nil
	}

	c := &Call{httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders/42", nil), "/orders/{id}", map[string]string{"id": "42"}}
	serve(&exchange{c: c, next: pay}, c.W, c.R)
	// Output: held: true
}

// Call and exchange are those of the example for Adapter.
func ExampleAdapter_LockAll() {
	locker, stop := newLocker()
	defer stop()

	serve := httplock.Adapter[*exchange]{}.LockAll(locker, []string{"seat:{query:from}", "seat:{query:to}"})
	move := func(c *Call) error {
		_, from := locker.Enclosing(c.R.Context(), "seat:7")
		_, to := locker.Enclosing(c.R.Context(), "seat:9")
		fmt.Println("held:", from, to)
		return nil
	}

	c := &Call{W: httptest.NewRecorder(), R: httptest.NewRequest(http.MethodPost, "/moves?from=7&to=9", nil)}
	serve(&exchange{c: c, next: move}, c.W, c.R)
	// Output: held: true true
}

// Call and exchange are those of the example for Adapter.
func ExampleAdapter_Idempotent() {
	locker, stop := newLocker()
	defer stop()

	serve := httplock.Adapter[*exchange]{}.Idempotent(locker, "payment")
	charge := func(c *Call) error {
		fmt.Println("charging")
		_, err := fmt.Fprint(c.W, "receipt 1")
		return err
	}

	for range 2 {
		w := httptest.NewRecorder()
		c := &Call{W: w, R: httptest.NewRequest(http.MethodPost, "/payments", nil)}
		c.R.Header.Set("Idempotency-Key", "8e03978e")
		serve(&exchange{c: c, next: charge}, c.W, c.R)
		fmt.Println(w.Body)
	}
	// Output:
	// charging
	// receipt 1
	// receipt 1
}

// Call and exchange are those of the example for Adapter.
func ExampleAdapter_Once() {
	locker, stop := newLocker()
	defer stop()

	serve := httplock.Adapter[*exchange]{}.Once(locker, "stripe:{json:id}")
	process := func(c *Call) error {
		fmt.Println("processing", httplock.Key(c.R.Context()))
		return nil
	}

	for _, event := range []string{`{"id":"evt_1"}`, `{"id":"evt_1"}`, `{"id":"evt_2"}`} {
		c := &Call{W: httptest.NewRecorder(), R: httptest.NewRequest(http.MethodPost, "/stripe", strings.NewReader(event))}
		serve(&exchange{c: c, next: process}, c.W, c.R)
	}
	// Output:
	// processing stripe:evt_1
	// processing stripe:evt_2
}

// A framework's WithVar gives its users their own type, here the Call of the example for Adapter.
func ExampleAdapter_WithVar() {
	locker, stop := newLocker()
	defer stop()

	var adapter httplock.Adapter[*exchange]
	withVar := func(name string, value func(*Call) (string, error)) httplock.Option {
		return adapter.WithVar(name, func(x *exchange) (string, error) { return value(x.c) })
	}

	repo := withVar("repo", func(c *Call) (string, error) { return strings.TrimSuffix(c.Params["repo"], ".git"), nil })
	serve := adapter.Lock(locker, "repo:{var:repo}", repo)
	push := func(c *Call) error {
		_, held := locker.Enclosing(c.R.Context(), "repo:site")
		fmt.Println("held:", held)
		return nil
	}

	c := &Call{httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/site.git", nil), "/{repo}", map[string]string{"repo": "site.git"}}
	serve(&exchange{c: c, next: push}, c.W, c.R)
	// Output: held: true
}

// A refusal is written to the framework's own type, here the Call of the example for Adapter.
func ExampleAdapter_WithRefusal() {
	locker, stop := newLocker()
	defer stop()
	running, _ := locker.TryLock(context.Background(), "import")
	defer running.Unlock(context.Background()) //nolint:errcheck // stands for another request

	var adapter httplock.Adapter[*exchange]
	asText := adapter.WithRefusal(func(x *exchange, p *httplock.Problem) int {
		http.Error(x.c.W, p.Code, p.Status)
		return p.Status
	})
	serve := adapter.Lock(locker, "import", asText)

	w := httptest.NewRecorder()
	c := &Call{W: w, R: httptest.NewRequest(http.MethodPost, "/imports", nil)}
	serve(&exchange{c: c, next: func(*Call) error { return nil }}, c.W, c.R)
	fmt.Print(w.Code, " ", w.Body)
	// Output: 409 lock_held
}
