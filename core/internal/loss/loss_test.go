package loss

import (
	"testing"
	"time"
)

const (
	longAgo = 1_000_000
	now     = 9_000_000
)

var byDefault = Terms{Pause: Pause}

// A scene is the input of one decision. It starts as a master that a Locker has long used.
type scene struct {
	stored Marker
	server Server
	me     Witness
}

func settled() scene {
	m := Marker{Epoch: "e", Term: "t", Began: longAgo, Cause: None, Process: "p", History: "h", Replicas: 1}
	return scene{m, Server{Now: now, Process: "p", History: "h", Online: 1, KeepingUp: 1}, Witness{Terms: byDefault, Nonce: "new", Known: m, Restored: "t"}}
}

func (s scene) decide() Marker { return Decide(s.stored, s.server, s.me) }

func (s *scene) emptied()    { s.stored = Marker{} }
func (s *scene) newcomer()   { s.me.Known, s.me.Restored = Marker{}, "" }
func (s *scene) restarted()  { s.server.Process, s.server.History = "p2", "h2" }
func (s *scene) blind()      { s.server = Server{Now: now} }
func (s *scene) strict()     { s.me.Terms = Terms{Pause: time.Minute, Strict: true} }
func (s *scene) refounded()  { s.stored.Epoch, s.stored.Term, s.stored.Began = "e2", "t2", now-4000 }
func (s *scene) slotsMoved() { s.me.Moved = true }

func TestWhatPausesAMaster(t *testing.T) {
	const second = 1000
	for name, c := range map[string]struct {
		set           func(*scene)
		cause         Cause
		locks, claims int64 // how long they are shut
		newTerm       bool
	}{
		"nothing has happened":        {func(*scene) {}, None, 0, 0, false},
		"a first start":               {func(s *scene) { s.emptied(); s.newcomer() }, None, 0, 0, true},
		"a first start without INFO":  {func(s *scene) { s.emptied(); s.newcomer(); s.blind() }, None, 0, 0, true},
		"a first start, promoted":     {func(s *scene) { s.emptied(); s.newcomer(); s.server.Promoted = true }, None, 0, 0, true},
		"a first replica":             {func(s *scene) { s.server.History = "h2" }, None, 0, 0, false},
		"a promotion that was seen":   {func(s *scene) { s.server.Promoted = true }, None, 0, 0, false},
		"a restart without INFO":      {func(s *scene) { s.blind() }, None, 0, 0, false},
		"the first Locker with INFO":  {func(s *scene) { s.stored.Process, s.stored.History = "", "" }, None, 0, 0, false},
		"a restart with a snapshot":   {(*scene).restarted, Restart, 10 * second, 10 * second, true},
		"the same, for a newcomer":    {func(s *scene) { s.restarted(); s.newcomer() }, Restart, 10 * second, 10 * second, true},
		"an empty restart":            {func(s *scene) { s.restarted(); s.emptied() }, Restart, 10 * second, 10 * second, true},
		"a flush":                     {(*scene).emptied, Wipe, 10 * second, 10 * second, true},
		"a flush without INFO":        {func(s *scene) { s.emptied(); s.blind(); s.me.Known.Process = "" }, Wipe, 10 * second, 10 * second, true},
		"a flush that a newcomer met": {(*scene).refounded, Wipe, 6 * second, 6 * second, true},
		"the same, long ago":          {func(s *scene) { s.refounded(); s.stored.Began = longAgo }, Wipe, 0, 0, true},
		"a flush that has been told":  {func(s *scene) { s.refounded(); s.stored.Cause = Wipe }, Wipe, 6 * second, 6 * second, false},
		"a promotion":                 {func(s *scene) { s.restarted(); s.server.Promoted = true }, Promotion, 10 * second, 10 * second, true},
		"a failover and one back":     {func(s *scene) { s.server.History, s.server.Promoted = "h2", true }, Promotion, 10 * second, 10 * second, true},
		"an eviction":                 {func(s *scene) { s.server.Evicted = 1 }, Eviction, 10 * second, 10 * second, true},
		"a reset of the statistics":   {func(s *scene) { s.stored.Evicted, s.server.Evicts = 5, true }, Eviction, 10 * second, 10 * second, true},
		"the same, under noeviction":  {func(s *scene) { s.stored.Evicted = 5 }, None, 0, 0, false},
		"an eviction, for a newcomer": {func(s *scene) { s.emptied(); s.newcomer(); s.server.Evicted = 1 }, Eviction, 10 * second, 10 * second, true},
		"a loss within a pause":       {func(s *scene) { s.stored.Cause, s.stored.Began = Wipe, now-4*second; s.restarted() }, Restart, 10 * second, 10 * second, true},
		"a clock that stepped back":   {func(s *scene) { s.stored.Cause, s.stored.Began, s.stored.Restoring = Wipe, 2*now, 2*now }, Wipe, 10 * second, 10 * second, false},

		"strictly, a first start":                {func(s *scene) { s.strict(); s.emptied(); s.newcomer() }, None, 60 * second, 60 * second, true},
		"strictly, a master long in use":         {func(s *scene) { s.strict(); s.newcomer() }, None, 0, 0, false},
		"strictly, a restart":                    {func(s *scene) { s.strict(); s.restarted() }, Restart, 60 * second, 60 * second, true},
		"strictly, a master known only blindly":  {func(s *scene) { s.strict(); s.stored.Process, s.stored.History = "", "" }, None, 60 * second, 60 * second, false},
		"a slot that has no marker":              {func(s *scene) { s.slotsMoved(); s.emptied() }, None, 0, 0, true},
		"a slot with another master's marker":    {func(s *scene) { s.slotsMoved(); s.refounded(); s.stored.Process = "other" }, None, 0, 0, true},
		"a slot with a newcomer's marker":        {func(s *scene) { s.slotsMoved(); s.refounded() }, None, 0, 0, false},
		"another slot, and a restart":            {func(s *scene) { s.slotsMoved(); s.emptied(); s.restarted() }, Restart, 10 * second, 10 * second, true},
		"a Locker whose records are back":        {func(s *scene) { s.me.Remembers = true }, None, 0, 0, false},
		"a Locker that is still restoring":       {func(s *scene) { s.me.Remembers, s.me.Restored = true, "earlier" }, None, 0, 5 * second, false},
		"the same, with nothing to restore":      {func(s *scene) { s.me.Restored = "earlier" }, None, 0, 0, false},
		"a newcomer with other masters' records": {func(s *scene) { s.newcomer(); s.me.Remembers = true }, None, 0, 0, false},
		"a Locker that has all restore again":    {func(s *scene) { s.me.Again = true }, None, 0, 5 * second, true},
	} {
		s := settled()
		c.set(&s)
		m := s.decide()
		locks, claims := m.Opens(s.me.Terms)
		locks, claims = max(0, locks-now), max(0, claims-now)
		if newTerm := m.Term != s.stored.Term; m.Cause != c.cause || locks != c.locks || claims != c.claims || newTerm != c.newTerm {
			t.Errorf("%s: cause %s, shut for %d and %d, new term %v; want %s, %d, %d, %v", name, m.Cause, locks, claims, newTerm, c.cause, c.locks, c.claims, c.newTerm)
		}

		// Or no glance would ever agree.
		s.stored, s.me.Known, s.me.Moved, s.me.Again, s.me.Nonce = m, m, false, false, "newer"
		if s.me.Remembers = false; s.decide() != m {
			t.Errorf("%s: a second look changes %v to %v", name, m, s.decide())
		}
		if Parse(m.String()) != m {
			t.Errorf("%s: %q does not parse", name, m)
		}
	}
}

// A pause counts from Began. Too early a time lets a second holder in, and one that each Locker
// moves on lets no pause end.
func TestWhenTheLastLossWasSeen(t *testing.T) {
	const refounding = now - 4000
	for name, c := range map[string]struct {
		set  func(*scene)
		want int64
	}{
		"nothing has happened": {func(*scene) {}, longAgo},
		"a first start":        {func(s *scene) { s.emptied(); s.newcomer() }, now},
		"a flush":              {(*scene).emptied, now},
		"a flush within a pause that the Locker knew":  {func(s *scene) { s.emptied(); s.me.Known.Cause, s.me.Known.Began = Wipe, now-1 }, now},
		"a flush that a newcomer met":                  {(*scene).refounded, refounding},
		"a restart that a newcomer met":                {func(s *scene) { s.refounded(); s.me.Known.Process = "p0" }, refounding},
		"a flush that another has told":                {func(s *scene) { s.refounded(); s.stored.Cause = Wipe }, refounding},
		"a restart after a flush that a newcomer met":  {func(s *scene) { s.refounded(); s.restarted() }, now},
		"a snapshot from before a loss that was known": {func(s *scene) { s.me.Known.Cause, s.me.Known.Began = Eviction, refounding; s.restarted() }, now},
		"a loss that another has seen first":           {func(s *scene) { s.stored.Term, s.stored.Cause, s.stored.Began = "t2", Restart, refounding }, refounding},
		"an eviction within a pause":                   {func(s *scene) { s.stored.Cause, s.stored.Began, s.server.Evicted = Eviction, refounding, 1 }, now},
		"the first Locker with INFO":                   {func(s *scene) { s.stored.Process, s.stored.History = "", "" }, now},
		"a Locker that has all restore again":          {func(s *scene) { s.me.Again = true }, longAgo},
		"a slot that has no marker":                    {func(s *scene) { s.slotsMoved(); s.emptied() }, longAgo},
		"the same, within a pause":                     {func(s *scene) { s.slotsMoved(); s.emptied(); s.me.Known.Cause, s.me.Known.Began = Wipe, refounding }, refounding},
		"a slot with another master's marker":          {func(s *scene) { s.slotsMoved(); s.refounded(); s.stored.Process = "other" }, longAgo},
		"a slot with a newcomer's marker":              {func(s *scene) { s.slotsMoved(); s.refounded() }, refounding},
	} {
		s := settled()
		c.set(&s)
		if got := s.decide().Began; got != c.want {
			t.Errorf("%s: it began %d ms ago, want %d", name, now-got, now-c.want)
		}
	}
}

func TestHowManyReplicasAreWaitedFor(t *testing.T) {
	type replicas struct {
		count      int
		shortSince int64
	}
	waited := func(acked int) func(*scene) { return func(s *scene) { s.me.Waited, s.me.Acked = true, acked } }
	online := func(online, keepingUp int) func(*scene) {
		return func(s *scene) { s.server.Online, s.server.KeepingUp = online, keepingUp }
	}
	for name, c := range map[string]struct {
		shortSince int64
		set        func(*scene)
		want       replicas
	}{
		"it answers":                          {0, waited(1), replicas{1, 0}},
		"it has just disconnected":            {0, online(0, 0), replicas{1, now}},
		"it has just been silent":             {0, waited(0), replicas{1, now}},
		"it has been silent for a while":      {now - 2999, waited(0), replicas{1, now - 2999}},
		"it has been silent for too long":     {now - 3000, waited(0), replicas{0, 0}},
		"it has been gone for too long":       {now - 3000, online(0, 0), replicas{0, 0}},
		"it answers again":                    {now - 3000, waited(1), replicas{1, 0}},
		"it has frozen, and was not asked":    {0, online(1, 0), replicas{1, now}},
		"it is still frozen":                  {now - 3000, online(1, 0), replicas{0, 0}},
		"it keeps up, and was not asked":      {now - 3000, online(1, 1), replicas{1, now - 3000}},
		"nobody has asked it for long":        {now - 6000, online(1, 1), replicas{1, 0}},
		"another is loading":                  {0, online(2, 1), replicas{1, 0}},
		"another has joined":                  {0, online(2, 2), replicas{2, 0}},
		"one is back that was given up on":    {0, func(s *scene) { online(2, 2)(s); s.stored.LoweredAt = now - 29_999 }, replicas{1, 0}},
		"a new master has none":               {now - 1, func(s *scene) { online(0, 0)(s); s.restarted() }, replicas{0, 0}},
		"a Locker without INFO does not know": {0, (*scene).blind, replicas{1, 0}},
	} {
		s := settled()
		s.stored.ShortSince = c.shortSince
		c.set(&s)
		if m := s.decide(); (replicas{m.Replicas, m.ShortSince}) != c.want || m.Replicas == 0 && m.Cause == None && m.LoweredAt != now {
			t.Errorf("%s: got %+v, want %+v", name, m, c.want)
		}
	}
}

func TestMarkerGolden(t *testing.T) {
	const text = "1 EPOCH TERM 1798761600000 restart 1798761605000 0123456789abcdef fedcba9876543210 7 2 1798761601000 1798761602000"
	want := Marker{"EPOCH", "TERM", 1798761600000, Restart, 1798761605000, "0123456789abcdef", "fedcba9876543210", 7, 2, 1798761601000, 1798761602000}
	if Parse(text) != want || want.String() != text {
		t.Errorf("got %+v and %q", Parse(text), want)
	}
	for _, unreadable := range []string{"", "junk", text[:40], text + " more", "2" + text[1:]} {
		if m := Parse(unreadable); m != (Marker{}) {
			t.Errorf("%q is read as %+v", unreadable, m)
		}
	}
}
