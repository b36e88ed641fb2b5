package rig

import (
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
)

// Budget has room for two large bodies, and not for three.
const Budget = 1 << 20

// Bodies of two sizes. The huge one is over the Budget.
var (
	LargeBody = JSONOfLength(380 << 10)
	HugeBody  = JSONOfLength(2 * Budget)
)

// Occupy keeps a request with this body in its handler, until leave is called.
func (s *Site) Occupy(body string, layers ...Layer) (leave func()) {
	s.Helper()
	d, answer := s.Door(), make(chan Reply, 1)
	h := s.Router("/p", d.Handle, layers...)
	go func() { answer <- s.SendText(h, body, FreshKey()) }()
	select {
	case <-d.Entered:
	case got := <-answer:
		s.Fatalf("got %d %s", got.StatusCode, got.Text)
	}
	return func() {
		d.Open()
		s.Answered(redistest.Receive(s, answer), 200, "done")
	}
}

// Fill leaves a Budget without room for a large body, until leave is called.
func (s *Site) Fill(budget httplock.Option) (leave func()) {
	s.Helper()
	y := Idempotent("s", budget)
	occupants := []func(){s.Occupy(HugeBody, y), s.Occupy(LargeBody, y), s.Occupy(LargeBody, y)}
	return func() {
		for _, leave := range occupants {
			leave()
		}
	}
}

// Unspent checks that a Budget has room for as many large bodies as a new one.
func (s *Site) Unspent(budget httplock.Option) {
	s.Helper()
	defer s.Occupy(LargeBody, Idempotent("s", budget))()
	defer s.Occupy(LargeBody, Idempotent("s", budget))()
	defer s.Occupy(LargeBody, Idempotent("s", budget))() // the one that may go past it
}

// Exhaust returns a budget without room for any body.
func (s *Site) Exhaust() httplock.Option {
	budget := httplock.WithBodyBudget(1)
	s.Cleanup(s.Occupy(LargeBody, Idempotent("s", budget)))
	return budget
}
