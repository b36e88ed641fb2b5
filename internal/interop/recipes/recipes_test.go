package recipes

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/danielgtaylor/huma/v2"
	"github.com/danielgtaylor/huma/v2/adapters/humago"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/interop/recipes/api"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m, nil) }

type userKey struct{}

var user = httplock.WithVar("user", func(r *http.Request) (string, error) { return r.Context().Value(userKey{}).(string), nil })

// A shop numbers the operations that it runs under the account's lock.
type shop struct {
	locker *core.Locker
	runs   int
}

func (s *shop) run(ctx context.Context) string {
	s.runs++
	_, locked := s.locker.Enclosing(ctx, "account:ann")
	return fmt.Sprint("run ", s.runs, ", locked ", locked)
}

func (s *shop) Pay(w http.ResponseWriter, r *http.Request)     { _, _ = fmt.Fprint(w, s.run(r.Context())) }
func (s *shop) Comment(w http.ResponseWriter, r *http.Request) { s.Pay(w, r) }

func wantOnlyThePaymentGuarded(t *testing.T, handler http.Handler) {
	for _, c := range []struct{ path, token, key, want string }{
		{"/payments", "ann", "k1", "200 run 1, locked true"},
		{"/payments", "ann", "k1", "200 run 1, locked true"},
		{"/payments", "", "k1", "401 "},
		{"/payments", "ann", "k2", "200 run 2, locked true"},
		{"/feedback", "ann", "", "200 run 3, locked false"},
	} {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, c.path, nil)
		r.Header = http.Header{"Authorization": {c.token}, "Idempotency-Key": {c.key}}
		handler.ServeHTTP(w, r)
		rig.Equal(t, fmt.Sprint(w.Code, " ", strings.Trim(w.Body.String(), "\"\n")), c.want)
	}
}

func authenticate(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if token := r.Header.Get("Authorization"); token != "" {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), userKey{}, token)))
			return
		}
		w.WriteHeader(http.StatusUnauthorized)
	})
}

func TestOapiCodegen(t *testing.T) {
	locker := rig.Real(t).Locker
	server := &shop{locker: locker}

	others := httplock.WithSkip(func(r *http.Request) bool { return r.Pattern != "POST /payments" })
	idempotent := httplock.Idempotent(locker, "user:{var:user}", user, others)
	lock := httplock.Lock(locker, "account:{var:user}", user, others)
	guard := func(next http.Handler) http.Handler { return authenticate(idempotent(lock(next))) }
	handler := api.HandlerWithOptions(server, api.StdHTTPServerOptions{Middlewares: []api.MiddlewareFunc{guard}})

	wantOnlyThePaymentGuarded(t, handler)
}

func TestHuma(t *testing.T) {
	locker, mux := rig.Real(t).Locker, http.NewServeMux()
	service, s := humago.New(mux, huma.DefaultConfig("Shop", "1")), &shop{locker: locker}
	service.UseMiddleware(func(c huma.Context, next func(huma.Context)) {
		if token := c.Header("Authorization"); token != "" {
			next(huma.WithValue(c, userKey{}, token))
			return
		}
		c.SetStatus(http.StatusUnauthorized)
	})
	type output struct{ Body string }
	pay := func(ctx context.Context, _ *struct{}) (*output, error) { return &output{s.run(ctx)}, nil }
	huma.Post(service, "/feedback", pay)
	idempotent, lock := httplock.Idempotent(locker, "user:{var:user}", user), httplock.Lock(locker, "account:{var:user}", user)

	guard := func(c huma.Context, next func(huma.Context)) {
		r, w := humago.Unwrap(c)
		idempotent(lock(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next(humago.NewContext(c.Operation(), r, w))
		}))).ServeHTTP(w, r.WithContext(c.Context()))
	}
	huma.Register(service, huma.Operation{Method: http.MethodPost, Path: "/payments", Middlewares: huma.Middlewares{guard}}, pay)

	wantOnlyThePaymentGuarded(t, mux)
}

func TestPrometheusHasTheSeriesOfTheManualsAlert(t *testing.T) {
	rdb := rig.Connect(redistest.Start(t).Addr)
	defer rdb.Close()

	outcomes := promauto.NewCounterVec(prometheus.CounterOpts{Name: "redlatch_outcomes_total"}, []string{"redlatch_pattern", "redlatch_outcome"})
	locker, err := core.New(rdb, core.WithObserver(func(_ context.Context, e core.Event) {
		outcomes.WithLabelValues(e.Label, string(e.Kind)).Inc()
	}))

	if err != nil {
		t.Fatal(err)
	}
	defer locker.Close()
	defer prometheus.Unregister(outcomes)
	failing := httplock.Idempotent(locker, "pay")(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }))
	for _, key := range []string{"k1", "k2", "k3"} { // which nobody retries
		r := httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header.Set("Idempotency-Key", key)
		failing.ServeHTTP(httptest.NewRecorder(), r)
	}
	scraped := httptest.NewRecorder()
	promhttp.Handler().ServeHTTP(scraped, httptest.NewRequest(http.MethodGet, "/", nil))

	manual, err := os.ReadFile("../../../docs/operations.md")
	if err != nil {
		t.Fatal(err)
	}
	series := regexp.MustCompile(`expr: (\w+\{.*?)\}`).FindStringSubmatch(string(manual))[1]
	if want := series + `,redlatch_pattern="pay"} 3`; !strings.Contains(scraped.Body.String(), want) {
		t.Errorf("there is no %s in\n%s", want, scraped.Body)
	}
}
