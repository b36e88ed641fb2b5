package conformance

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

type instance struct{ Framework, Redis, Prefix string }

var roles = map[string]func([]byte) error{
	// It counts its runs for each key in Redis, and hangs when asked to.
	"server": redistest.Role(func(in instance) error {
		rdb := redis.NewClient(&redis.Options{Addr: in.Redis})
		l, err := core.New(rdb, core.WithPrefix(in.Prefix), core.WithTimeout(redistest.Patience))
		if err != nil {
			return err
		}
		server := httptest.NewServer(frameworks[in.Framework](l, "/p", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Hang") != "" {
				fmt.Println("hanging")
				select {}
			}
			_, _ = fmt.Fprint(w, "run ", rdb.HIncrBy(r.Context(), in.Prefix+"runs", r.Header.Get("Idempotency-Key"), 1).Val())
		}), idempotent("s", httplock.WithWait(time.Minute), httplock.WithTTL(3*time.Second)), lock("{query:lock}", httplock.WithWait(time.Minute),
			httplock.WithSkip(func(r *http.Request) bool { return !r.URL.Query().Has("lock") }))))
		fmt.Println(server.URL + "/p")
		_, err = io.Copy(io.Discard, os.Stdin)
		return err
	}),
}

func (s *site) spawn(framework string) (*redistest.Child, string) {
	child := redistest.Spawn(s, "server", instance{framework, launched.Addr, s.prefix})
	return child, redistest.Receive(s, child.Lines)
}

// Not parallel: a thousand connections would starve other tests' renewals.
func TestAThousandDuplicatesOverThreeProcesses(t *testing.T) {
	s := newSite(t, "mux", redis.NewClient(&redis.Options{Addr: realRedis(t)}))
	var urls []string
	for _, framework := range []string{"mux", "gin", "echo"} {
		_, url := s.spawn(framework)
		urls = append(urls, url)
	}
	replies := make([]reply, 1000)
	var all sync.WaitGroup
	for i := range replies {
		all.Go(func() { replies[i] = s.post(urls[i%3], `{"cents":100}`, isJSON, fmt.Sprint(key, i%10)) })
	}
	all.Wait()
	firsts := 0
	for _, got := range replies {
		if s.answered(got, 200, "run 1"); got.Header.Get("Idempotent-Replayed") == "" {
			firsts++
		}
	}
	equal(t, firsts, 10)
	equal(t, fmt.Sprint(s.rdb.HVals(bg, s.prefix+"runs").Val()), "[1 1 1 1 1 1 1 1 1 1]")
}

func TestProcessKilledMidHandler(t *testing.T) {
	t.Parallel()
	s := newSite(t, "echo", redis.NewClient(&redis.Options{Addr: realRedis(t)}))
	child, doomed := s.spawn("gin")
	cut := s.start(bg, doomed, "", key, "X-Hang: 1")
	equal(t, redistest.Receive(t, child.Lines), "hanging")
	s.ok(child.Process.Kill())
	equal(t, (<-cut).err != nil, true)

	s.refused(s.retry(s.serve("/p", tellAttempt, idempotent("s"))+"/p"), 500, "outcome_unknown")
	rerun := s.serve("/p", tellAttempt, idempotent("s", httplock.WithRerun(), httplock.WithWait(time.Minute))) + "/p"
	for _, request := range []<-chan reply{s.start(bg, rerun, "", key), s.start(bg, rerun, "", key), s.start(bg, rerun, "", key)} {
		s.answered(<-request, 200, "2")
	}
	equal(t, s.runs.Load(), 1)
}

func TestProcessKilledWhileItsRequestsAreQueued(t *testing.T) {
	eachReal(t, func(s *site) {
		child, doomed := s.spawn(s.framework)
		k := s.take("l")
		for i := range 20 {
			s.start(bg, doomed+"?lock=l", "", fmt.Sprint(key, i))
		}
		for i := range 20 {
			s.saysNotBegun(fmt.Sprint("s:k1", i))
		}
		s.ok(child.Process.Kill())
		s.ok(k.Unlock(bg))

		url := s.serve("/p", tellAttempt, idempotent("s", patient), lock("{query:lock}", patient)) + "/p?lock=l"
		for i := range 20 {
			s.answered(s.post(url, "", fmt.Sprint(key, i)), 200, "1")
		}
	})
}
