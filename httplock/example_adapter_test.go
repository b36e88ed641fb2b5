package httplock_test

import (
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/httplock"
)

// The framework: its handlers get a Call, and it answers their errors with renderError.
type (
	Call struct {
		W      http.ResponseWriter
		R      *http.Request
		Route  string
		Params map[string]string
	}
	Handler func(*Call) error
)

func renderError(w http.ResponseWriter, err error) {
	http.Error(w, err.Error(), http.StatusPaymentRequired)
}

// exchange is one Call, as httplock sees it.
type exchange struct {
	c    *Call
	next Handler
	err  error
}

func (x *exchange) Route() (string, httplock.Routing) { return x.c.Route, httplock.Routed }
func (x *exchange) Var(string) any                    { return nil }
func (x *exchange) CachedBody() []byte                { return nil }
func (x *exchange) TooLarge(error) bool               { return false }
func (x *exchange) Pass()                             { x.err = x.next(x.c) }

func (x *exchange) Param(name string) (string, bool) {
	value, ok := x.c.Params[name]
	return value, ok
}

func (x *exchange) SwapRequest(r *http.Request) (before *http.Request) {
	before, x.c.R = x.c.R, r
	return before
}

func (x *exchange) Next(tap httplock.Tap) httplock.Ending {
	outer := x.c.W
	x.c.W = tap.Wrap(outer)
	defer func() { x.c.W = outer }()
	x.Pass()
	if x.err != nil {
		tap.NoteError(x.err)
		return httplock.Failed
	}
	return httplock.Answered
}

func (x *exchange) PreviewError(w http.ResponseWriter, _ func(int) bool, _ func(int)) bool {
	renderError(w, x.err)
	return true
}

// idempotent is the framework's middleware. Lock, LockAll and Once are made alike.
func idempotent(l *core.Locker, scope string, next Handler, opts ...httplock.Option) Handler {
	serve := httplock.Adapter[*exchange]{}.Idempotent(l, scope, opts...)
	return func(c *Call) error {
		x := &exchange{c: c, next: next}
		serve(x, c.W, c.R)
		return x.err
	}
}

func ExampleAdapter() {
	server, err := embedded.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer server.Close()
	locker, _ := core.New(server.Client())
	defer locker.Close()

	pay := idempotent(locker, "order:{id}", func(*Call) error {
		fmt.Println("charging")
		return errors.New("declined")
	})
	for range 2 {
		w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders/42", nil)
		request.Header.Set("Idempotency-Key", "8e03978e")
		if err := pay(&Call{w, request, "/orders/{id}", map[string]string{"id": "42"}}); err != nil {
			renderError(w, err)
		}
		fmt.Print(w.Code, " ", w.Body)
	}
	// Output:
	// charging
	// 402 declined
	// 402 declined
}
