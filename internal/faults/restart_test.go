//go:build unix

package faults

// wipe has the one server lose everything. The rival has used it before, since a new
// Locker that is the first to meet an empty server takes that for a first start.
func (s *suite) wipe(fault func() error) {
	st := s.newStake(s.Nodes[0])
	s.serve(st.rival, st.start)
	s.rollBack(st, 0, fault)
}

func (s *suite) flush() error { return s.Nodes[0].Admin.FlushAll(bg).Err() }

func (s *suite) restartFromSnapshot() {
	server, since := s.Nodes[0], now()
	s.ok(server.Admin.Save(bg).Err())
	s.progress()
	s.rollBack(s.newStake(server), since, server.Restart)
}

func (s *suite) restartFromShortAOF() {
	server, since := s.Nodes[0], now()
	restart, err := server.MarkAOF()
	s.ok(err)
	s.progress()
	s.rollBack(s.newStake(server), since, restart)
}

// rollBack places a stake, has the one server lose what was written since a time, and asks again.
func (s *suite) rollBack(st *stake, since int64, fault func() error) {
	s.place(st)
	s.lose(st, s.Nodes[0], since, func() { s.ok(fault()) })
	s.mustLack(s.Nodes[0], st)
	s.askAgain(st)
}
