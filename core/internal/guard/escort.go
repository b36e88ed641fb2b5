package guard

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/info"
	"github.com/redlatch/redlatch/core/internal/loss"
	"github.com/redlatch/redlatch/core/internal/script"
)

var errChanged = errors.New("the master may have lost data")

// An escort is a [batch.Escort]. It belongs to one round trip.
type escort struct {
	master  *Master
	view    *view
	stake   batch.Stake
	sent    time.Time
	looked  bool // the view was made for this trip
	preface string

	glance   []*redis.Cmd
	plain    bool // it is GET and INFO themselves, and no script
	thorough bool // the glance reads all that a look does
	canWait  bool
	replicas int // that its WAIT asks for
}

// prefaceAt is the word for the script at that time, if any.
func (v *view) prefaceAt(now time.Time, stake batch.Stake) string {
	switch {
	case stake == batch.Reading:
		if v.marker.Cause != loss.None && now.Before(v.claimsOpen) {
			return script.Paused
		}
	case v.bar != nil, now.Before(v.locksOpen):
		return script.Paused
	case now.Before(v.claimsOpen):
		return script.Restoring
	case now.Before(v.claimsOpen.Add(script.Life)): // a plain SET NX would pass those who have waited
		return script.Reopened
	}
	return ""
}

// noticeOfPause is the Escort of calls that grant nothing to their sender. It only keeps a
// release from handing its lock on.
func (g *Guard) noticeOfPause(node *redis.Client, key string) batch.Escort {
	if !g.Paused() {
		return nil
	}
	to := g.destination(node, key)
	g.mu.Lock()
	defer g.mu.Unlock()
	m := g.masterAt(to)
	if m == nil || m.view == nil {
		return nil
	}
	return &escort{master: m, view: m.view, preface: m.view.prefaceAt(time.Now(), batch.NoStake)}
}

func (m *Master) escort(ctx context.Context, v *view, stake batch.Stake, looked bool) *escort {
	e := &escort{master: m, view: v, stake: stake, sent: time.Now(), looked: looked}
	e.preface = v.prefaceAt(e.sent, stake)
	if v.bar != nil {
		return e
	}
	g := m.guard
	g.mu.Lock()
	plain, confirmedAt := m.plainInfo.has && g.config.Cluster == nil, m.confirmedAt
	e.canWait = m.wait.has && v.marker.Replicas > 0 && stake >= batch.Locking && e.preface != script.Paused
	g.mu.Unlock()
	if e.canWait && (stake == batch.Claiming || e.sent.Sub(confirmedAt) > waitEvery) {
		e.replicas = v.marker.Replicas
	}

	// INFO costs Redis more than a lock does, so a glance reads only what can show a loss.
	sections := allSections[:1]
	switch e.thorough = e.sent.Sub(v.at) > g.config.Beat()/3; {
	case e.thorough:
		sections = allSections
	case v.blind:
		sections = nil
	case v.policy != "":
		sections = allSections[:2]
	}
	if e.thorough || m.via != "" || !plain && !v.blind {
		e.glance = []*redis.Cmd{redis.NewCmd(ctx, m.lookArgs(v.key, "", "", sections)...)}
		return e
	}
	e.plain, e.glance = true, append(make([]*redis.Cmd, 0, 3), redis.NewCmd(ctx, "get", v.key))
	for _, section := range sections {
		e.glance = append(e.glance, redis.NewCmd(ctx, "info", section))
	}
	return e
}

func (e *escort) Preface() string { return e.preface }

func (e *escort) Witness() ([]*redis.Cmd, int) {
	if e.master.guard.config.Cluster != nil { // see waitApart
		return e.glance, 0
	}
	return e.glance, e.replicas
}

func (e *escort) Covers(key string) bool {
	if e.master.via != "" {
		return key == e.master.via
	}
	return e.master.guard.config.Slots == nil || e.master.Serves()(key)
}

func (e *escort) Judge(ctx context.Context, wait *redis.Cmd, granted bool) (doubted, unconfirmed error) {
	if e.glance == nil {
		return nil, nil
	}
	doubted = e.compare()
	if doubted == nil {
		return nil, e.confirm(ctx, wait, granted)
	}
	if wait != nil {
		e.noteSilence(doubted)
	}
	if errors.Is(doubted, errChanged) || errors.As(doubted, new(redis.Error)) {
		e.view.stale.Store(true)
	}
	if e.looked && e.preface == script.Paused { // a server that evicts can change faster than we look
		return nil, nil
	}
	return doubted, nil
}

// compare returns nil if the glance shows what the view does.
func (e *escort) compare() error {
	m, v := e.master, e.view
	s, err := e.readGlance()
	switch {
	case err != nil:
		return err
	case s.marker != v.text:
		return errChanged
	case !v.blind && s.history() != v.marker.History:
		m.guard.mu.Lock()
		m.plainInfo.has = false // a proxy may have sent it to another server
		m.guard.mu.Unlock()
		return errChanged
	case v.policy != "" && s.info.Number("evicted_keys") != v.marker.Evicted:
		return errChanged
	case !e.thorough:
		return nil
	}

	// This does for a look, unless that would have something to store or to test.
	w := m.witness(v.key)
	m.guard.mu.Lock()
	plainInfo, wait := m.untested(v)
	m.guard.mu.Unlock()
	if plainInfo || wait || m.guard.barTo(s) != nil || loss.Decide(v.marker, s.server(), w) != v.marker {
		return errChanged
	}
	again := m.guard.viewOf(v.key, v.slot, v.marker, s, e.sent)
	again.stale = v.stale
	m.adopt(again, w)
	return nil
}

func (e *escort) readGlance() (s sight, _ error) {
	if !e.plain {
		return readSight(e.glance[0].Result())
	}
	for i, cmd := range e.glance {
		text, isText := cmd.Val().(string)
		switch err := cmd.Err(); {
		case i == 0 && errors.Is(err, redis.Nil):
		case i > 0 && errors.As(err, new(redis.Error)): // as good as another server's answer
		case !isText:
			return s, cmp.Or(err, batch.ErrNoReply)
		case i == 0:
			s.marker = text
		default:
			s.info += info.Text(text)
		}
	}
	return s, nil
}
