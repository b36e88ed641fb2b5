package httplock_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

type instance struct{ Redis, Prefix string }

var roles = map[string]func([]byte) error{
	// It counts its runs for each key in Redis, and hangs when asked to.
	"server": redistest.Role(func(in instance) error {
		rdb := rig.Connect(in.Redis)
		l, err := core.New(rdb, core.WithPrefix(in.Prefix), core.WithTimeout(redistest.Patience))
		if err != nil {
			return err
		}
		wait, ttl := httplock.WithWait(time.Hour), httplock.WithTTL(time.Hour)
		server := httptest.NewServer(rig.Wrap(l, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Hang") != "" {
				fmt.Println("hanging")
				select {}
			}
			_, _ = fmt.Fprint(w, "run ", rdb.HIncrBy(r.Context(), in.Prefix+"runs", r.Header.Get("Idempotency-Key"), 1).Val())
		}), rig.Idempotent("s", wait, ttl), rig.Lock("{query:lock}", wait, ttl,
			httplock.WithSkip(func(r *http.Request) bool { return !r.URL.Query().Has("lock") }))))
		fmt.Println(server.URL + "/p")
		_, err = io.Copy(io.Discard, os.Stdin)
		return err
	}),
}

func spawn(s *rig.Site) (_ *redistest.Child, url string) {
	child := redistest.Spawn(s, "server", instance{s.Redis.Options().Addr, s.Prefix})
	return child, redistest.Receive(s, child.Lines)
}

// kill ends a process, and then every lease and queue, as time would. Only the records are left.
func kill(s *rig.Site, child *redistest.Child) {
	s.OK(child.Process.Kill())
	redistest.Receive(s, child.Lines) // which is closed at its end
	s.OK(s.Redis.Del(bg, slices.DeleteFunc(s.Keys(), func(key string) bool { return strings.HasSuffix(key, "\x1fr") })...).Err())
}

func TestAThousandDuplicatesOverThreeProcesses(t *testing.T) {
	s := rig.Real(t)
	var urls []string
	for range 3 {
		_, url := spawn(s)
		urls = append(urls, url)
	}
	replies := make([]rig.Reply, 1000)
	var all sync.WaitGroup
	for i := range replies {
		all.Go(func() { replies[i] = s.Post(urls[i%3], `{"cents":100}`, rig.IsJSON, fmt.Sprint(rig.Key, i%10)) })
	}
	all.Wait()
	firsts := 0
	for _, got := range replies {
		if s.Answered(got, 200, "run 1"); got.Header.Get("Idempotent-Replayed") == "" {
			firsts++
		}
	}
	rig.Equal(t, firsts, 10)
	rig.Equal(t, fmt.Sprint(s.Redis.HVals(bg, s.Prefix+"runs").Val()), "[1 1 1 1 1 1 1 1 1 1]")
}

func TestProcessKilledMidHandler(t *testing.T) {
	s := rig.Real(t)
	child, doomed := spawn(s)
	cut := s.Start(bg, doomed, "", rig.Key, "X-Hang: 1")
	rig.Equal(t, redistest.Receive(t, child.Lines), "hanging")
	kill(s, child)
	rig.Equal(t, (<-cut).Err != nil, true)

	s.Refused(s.Retry(s.Serve("/p", rig.TellAttempt, rig.Idempotent("s"))+"/p"), 500, "outcome_unknown")
	rerun := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s", httplock.WithRerun(), httplock.WithWait(time.Minute))) + "/p"
	for _, request := range []<-chan rig.Reply{s.Start(bg, rerun, "", rig.Key), s.Start(bg, rerun, "", rig.Key), s.Start(bg, rerun, "", rig.Key)} {
		s.Answered(<-request, 200, "2")
	}
	rig.Equal(t, s.Runs.Load(), 1)
}

func TestProcessKilledWhileItsRequestsAreQueued(t *testing.T) {
	s := rig.Real(t)
	child, doomed := spawn(s)
	s.Take("l")
	for i := range 20 {
		s.Start(bg, doomed+"?lock=l", "", fmt.Sprint(rig.Key, i))
	}
	for i := range 20 {
		s.SaysNotBegun(fmt.Sprint("s:k1", i))
	}
	kill(s, child)

	url := s.Serve("/p", rig.TellAttempt, rig.Idempotent("s", rig.Patient), rig.Lock("{query:lock}", rig.Patient)) + "/p?lock=l"
	for i := range 20 {
		s.Answered(s.Post(url, "", fmt.Sprint(rig.Key, i)), 200, "1")
	}
}
