package core

// Tracked is how many holds and lines the Locker keeps.
func (l *Locker) Tracked() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return len(l.holds) + len(l.lines)
}

// Seated is how many of the Locker's waiters Redis has given a ticket.
func (l *Locker) Seated() (n int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, ln := range l.lines {
		n += ln.waiters.Len()
	}
	return n
}

// Channel is where the Locker listens.
func (l *Locker) Channel() string { return l.channel }

// Quiet reports whether no call is on its way to Redis or back.
func (l *Locker) Quiet() bool { return l.batch.Quiet() }
