package httplock_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestWaiting(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		d := s.Door()
		url := s.Serve("/o/{id}", d.Handle, rig.Lock("order:{id}", httplock.WithWait(time.Hour), httplock.WithMaxWaiters(2))) + "/o/1"
		brief := s.Serve("/o/{id}", rig.Done, rig.Lock("order:{id}", httplock.WithWait(20*time.Millisecond))) + "/o/1"
		first := s.Start(bg, url, "")
		redistest.Receive(s, d.Entered)
		s.Refused(s.Post(brief, ""), 409, "lock_held")

		ctx, hangUp := context.WithCancel(bg)
		second := s.Start(bg, url, "")
		s.Start(ctx, url, "")
		s.Waiters("order:1", 2)
		s.Refused(s.Post(url, ""), 409, "lock_held")
		hangUp()
		s.Waiters("order:1", 1)
		d.Open()
		s.Answered(<-first, 200, "done")
		s.Answered(<-second, 200, "done")
		rig.Equal(s, s.Runs.Load(), 2)
	})
}

func TestSharedLimitedAndSeveralNames(t *testing.T) {
	s := rig.Real(t)
	d := s.Door()
	read := s.Serve("/{id}", d.Handle, rig.Lock("{id}", httplock.WithShared()))
	write := s.Serve("/{id}", rig.Done, rig.Lock("{id}"))
	report := s.Serve("/{id}", d.Handle, rig.Lock("{id}", httplock.WithLimit(2)))
	transfer := s.Serve("/t", d.Handle, rig.LockAll([]string{"account:{json:from}", "account:{json:to}"})) + "/t"
	running := []<-chan rig.Reply{
		s.Start(bg, read+"/doc", ""), s.Start(bg, read+"/doc", ""), s.Start(bg, report+"/tenant", ""), s.Start(bg, report+"/tenant", ""),
		s.Start(bg, transfer, `{"from":1,"to":2}`), s.Start(bg, transfer, `{"from":4,"to":4}`),
	}
	for range running {
		redistest.Receive(s, d.Entered)
	}
	s.Refused(s.Post(write+"/doc", ""), 409, "lock_held")
	s.Refused(s.Post(report+"/tenant", ""), 409, "lock_held")
	s.Refused(s.Post(transfer, `{"from":0,"to":2}`), 409, "lock_held")
	d.Open()
	for _, request := range running {
		s.Answered(<-request, 200, "done")
	}
	rig.Equal(s, len(s.Keys()), 0)
}

func TestDoubleClickAndFence(t *testing.T) {
	s := rig.Real(t)
	url := s.Serve("/{id}", func(w http.ResponseWriter, r *http.Request) {
		k, _ := core.FromContext(r.Context())
		if fence, err := k.Fence(r.Context()); err == nil && fence > 0 {
			rig.Done(w, r)
		}
	}, rig.Lock("{id}", httplock.WithMinHold(time.Hour)))
	s.Answered(s.Post(url+"/1", ""), 200, "done")
	s.Refused(s.Post(url+"/1", ""), 409, "lock_held")
}
