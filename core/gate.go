package core

import "sync"

// A gate is a mutex that may be held during I/O. To wait for a sync.Mutex that is so
// held would stall the fake clock of testing/synctest, and to wait for a channel does
// not. The channel is made only if somebody has to wait.
type gate struct {
	mu     sync.Mutex
	taken  bool
	opened chan struct{} // closed by leave
}

func (g *gate) enter() {
	g.mu.Lock()
	defer g.mu.Unlock()
	for g.taken {
		if g.opened == nil {
			g.opened = make(chan struct{})
		}
		opened := g.opened
		g.mu.Unlock()
		<-opened
		g.mu.Lock()
	}
	g.taken = true
}

func (g *gate) leave() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.taken = false
	if g.opened != nil {
		close(g.opened)
		g.opened = nil
	}
}
