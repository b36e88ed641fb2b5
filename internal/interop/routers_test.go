package interop

import (
	"net/http"
	"strings"
	"testing"

	"github.com/gorilla/mux"
	"github.com/julienschmidt/httprouter"

	"github.com/redlatch/redlatch/httplock"
)

func TestRoutersThatSetNoPathValues(t *testing.T) {
	for name, router := range map[string]struct {
		serve func(http.Handler) http.Handler
		id    func(*http.Request) (string, error)
	}{
		"gorilla/mux": {
			func(h http.Handler) http.Handler { r := mux.NewRouter(); r.Handle("/orders/{id}", h); return r },
			func(r *http.Request) (string, error) { return mux.Vars(r)["id"], nil },
		},
		"httprouter": {
			func(h http.Handler) http.Handler {
				r := httprouter.New()
				r.Handler("POST", "/orders/:id", h)
				return r
			},
			func(r *http.Request) (string, error) {
				return httprouter.ParamsFromContext(r.Context()).ByName("id"), nil
			},
		},
	} {
		locker, logs := newLocker(t)
		tell := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if _, held := locker.Enclosing(r.Context(), "order:1"); held {
				text(w, 200, "held")
			}
		})
		if got := listen(t, router.serve(httplock.Lock(locker, "order:{id}")(tell))).post(t, strings.NewReader(form)); got.code() != "misconfigured" {
			t.Errorf("%s: got %v", name, got)
		}
		logs.require(t, name)
		logs.require(t, "httplock.WithVar")
		fixed := httplock.Lock(locker, "order:{var:id}", httplock.WithVar("id", router.id))
		if got := listen(t, router.serve(fixed(tell))).post(t, strings.NewReader(form)); got.body != "held" {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
