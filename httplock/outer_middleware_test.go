package httplock_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestMiddlewareFurtherOutSeesChangesToTheRequest(t *testing.T) {
	s := rig.Real(t)
	mux := http.NewServeMux()
	mux.HandleFunc("POST /o/{id}", func(_ http.ResponseWriter, r *http.Request) { r.FormValue("a") })
	mux.HandleFunc("POST /unread", func(http.ResponseWriter, *http.Request) {})
	for _, guard := range []func(http.Handler) http.Handler{httplock.Lock(s.Locker, "l"), httplock.Idempotent(s.Locker, "s")} {
		url := s.Listen(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			guard(mux).ServeHTTP(w, r)
			left, _ := io.ReadAll(r.Body)
			_, _ = fmt.Fprintf(w, "%s|%s|%s|%s|%v", r.Pattern, r.PathValue("id"), r.PostForm.Get("a"), left, r.Context().Err())
		}))
		s.Answered(s.Post(url+"/o/1", "a=5", rig.IsForm, rig.Key), 200, "POST /o/{id}|1|5||<nil>")
		s.Answered(s.Post(url+"/unread", "a=5", rig.IsForm, rig.Key+"b"), 200, "POST /unread|||a=5|<nil>")
	}
}

// Under -race this fails if fields that the chain left alone are written.
func TestWatchdogFurtherOutMayReadTheRequest(t *testing.T) {
	s := rig.Real(t)
	mux := http.NewServeMux()
	mux.HandleFunc("/o/{id}", rig.TellAmount)
	for _, routedBy := range []string{"", "/o/"} {
		r := httptest.NewRequest(http.MethodPost, "/o/1", nil)
		r.Pattern = routedBy
		parsed, seen := make(chan struct{}), make(chan string)
		go func() {
			<-parsed
			seen <- r.Method + r.URL.Path
		}()
		httplock.Lock(s.Locker, "l")(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			mux.ServeHTTP(w, r)
			close(parsed)
		})).ServeHTTP(httptest.NewRecorder(), r)
		rig.Equal(t, <-seen, "POST/o/1")
	}
}

type userKey struct{}

func TestMiddlewareFurtherOutSeesAContextAndAHeaderThatWereSetInPlace(t *testing.T) {
	s := rig.Real(t)
	for want, change := range map[string]func(*http.Request){
		"ann map[] <nil>":               func(r *http.Request) { *r = *r.WithContext(context.WithValue(r.Context(), userKey{}, "ann")) },
		"<nil> map[X-User:[ann]] <nil>": func(r *http.Request) { r.Header = http.Header{"X-User": {"ann"}} },
	} {
		r := httptest.NewRequest(http.MethodPost, "/p", nil)
		s.Router("/p", func(_ http.ResponseWriter, r *http.Request) { change(r) }, rig.Lock("l")).ServeHTTP(httptest.NewRecorder(), r)
		rig.Equal(t, fmt.Sprintf("%v %v %v", r.Context().Value(userKey{}), r.Header, r.Context().Err()), want)
	}
}

func TestRouterFurtherInLeavesThePathValuesOfOneFurtherOut(t *testing.T) {
	s := rig.Real(t)
	inner, outer := http.NewServeMux(), http.NewServeMux()
	inner.HandleFunc("/orgs/{org}/users/{id}", func(http.ResponseWriter, *http.Request) {})
	outer.HandleFunc("/orgs/{id}/", func(w http.ResponseWriter, r *http.Request) {
		passed := r.WithContext(r.Context())
		httplock.Lock(s.Locker, "l")(inner).ServeHTTP(w, passed)
		_, _ = fmt.Fprint(w, r.PathValue("id"), " ", passed.PathValue("org"))
	})
	s.Answered(s.Post(s.Listen(outer)+"/orgs/acme/users/7", ""), 200, "acme acme")
}
