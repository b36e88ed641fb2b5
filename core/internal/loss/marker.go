package loss

import (
	"cmp"
	"fmt"
)

// A Cause is why a master may have lost data.
type Cause string

// The causes.
const (
	None      Cause = "none"
	Restart   Cause = "restart"
	Promotion Cause = "promotion"
	Wipe      Cause = "wipe"
	Eviction  Cause = "eviction"
)

// A Marker is what the Lockers of one prefix have seen of one master. It is stored on that
// master, so it is lost and rolled back with the locks. docs/storage.md has the format.
//
// Times are milliseconds on the master's clock. The zero Marker stands for none.
type Marker struct {
	Epoch string // set by whoever found no marker, and kept from then on
	Term  string // new each time that the Lockers are to put their records back

	Began     int64 // when the last possible loss was seen, or else the master
	Cause     Cause
	Restoring int64 // until then, some Locker is still putting records back

	// As last seen. The ids are empty until a Locker may call INFO.
	Process, History string // run_id and master_replid
	Evicted          int64

	Replicas   int   // that a grant waits for
	ShortSince int64 // since when fewer have answered, or 0
	LoweredAt  int64 // when Replicas last fell
}

const (
	format = "1 %s %s %d %s %d %s %s %d %d %d %d"
	noID   = "-"
)

func (m Marker) String() string {
	return fmt.Sprintf(format, m.Epoch, m.Term, m.Began, m.Cause, m.Restoring,
		cmp.Or(m.Process, noID), cmp.Or(m.History, noID), m.Evicted, m.Replicas, m.ShortSince, m.LoweredAt)
}

// Parse reads a stored Marker. What it cannot read is as good as none.
func Parse(text string) (m Marker) {
	_, err := fmt.Sscanf(text, format, &m.Epoch, &m.Term, &m.Began, &m.Cause, &m.Restoring,
		&m.Process, &m.History, &m.Evicted, &m.Replicas, &m.ShortSince, &m.LoweredAt)
	if err != nil || m.String() != text {
		return Marker{}
	}
	if m.Process == noID {
		m.Process = ""
	}
	if m.History == noID {
		m.History = ""
	}
	return m
}
