package simulation

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// The checks of this file are about the pause that follows a loss.

const (
	// lookBound is how long a look, and what follows from it, may take on connections
	// that must all be made anew.
	lookBound = 10 * promptly

	// backInService is how soon after a loss is seen new keys must run.
	backInService = 15 * time.Second
)

// An outage lasts from a loss until the pause for it is over.
//
//	from ──► first look ──► seen ─────────────► to ──► seen + pause
//	              └────────── a pause ──────────┘
type outage struct {
	span
	seen      instant // when a Locker that knew of it wrote the marker
	strangers []int   // the nodes that could not know of it, if one of them was the first to meet it
}

// outagesIn finds for each loss when a Locker first looked, and wrote it into the marker.
func (h *history) outagesIn() (outages []outage) {
	for i, lost := range h.watches {
		if lost.loss == "" {
			continue
		}
		o := outage{span: span{lost.at, lost.at + pause}, seen: never}
		if k := slices.IndexFunc(h.watches[i:], func(w watch) bool { return w.loss == "" }); k >= 0 {
			o.to = h.watches[i+k].at + pause
		}
		for k := i + 1; k < len(h.watches); k++ {
			w := h.watches[k]
			if w.loss != "" || w.marker == h.watches[k-1].marker {
				continue
			}
			if lost.marker == "" && !h.knewMarker(w.node, lost.at) {
				o.strangers = h.strangersAt(lost.at)
				continue
			}
			o.seen = w.at
			break
		}
		outages = append(outages, o)
	}
	return outages
}

// knewMarker reports whether a node had been told the marker by some time.
func (h *history) knewMarker(node int, by instant) bool {
	return slices.ContainsFunc(h.watches, func(w watch) bool {
		unheard := func(f hit) bool {
			return f.node == node && !f.harmless && f.cmd.purpose == watching && f.at <= w.at && w.at <= f.over
		}
		return w.loss == "" && w.node == node && w.at <= by && !slices.ContainsFunc(h.hits, unheard)
	})
}

func (h *history) strangersAt(at instant) (nodes []int) {
	for node := range h.nodes {
		if !h.knewMarker(node, at) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

// paused reports whether Redis had reason to grant a call nothing at some time in a span.
func (j *judge) paused(c *call, during span) bool {
	return slices.ContainsFunc(j.pausesFor(c), during.overlaps)
}

// pausesFor returns when a call need not be granted. A restore keeps claims shut for
// longer than locks, but beyond backInService only if some Locker was cut off.
func (j *judge) pausesFor(c *call) (pauses []span) {
	for _, o := range j.outages {
		seen := o.seen
		if seen == never {
			seen = o.to - pause
		}
		pauses = append(pauses, span{o.from, seen + pause + promptly})
		for _, w := range j.watches {
			if w.at < o.from || w.restoring < w.at || !strings.HasPrefix(c.names[0], oncePrefix) {
				continue
			}
			if w.restoring <= seen+backInService || slices.ContainsFunc(slices.Concat(j.cutOffs...), span{o.from, w.at}.overlaps) {
				pauses = append(pauses, span{w.at, w.restoring + promptly})
			}
		}
	}
	return pauses
}

// metEmptyServer reports whether a call was granted by a server that only new
// processes had met since it was emptied.
func (j *judge) metEmptyServer(c *call) bool {
	return j.excuse("a new process was the first to meet an empty server", slices.ContainsFunc(j.outages, func(o outage) bool {
		return slices.Contains(o.strangers, c.node) && slices.ContainsFunc(c.names, func(name string) bool {
			return j.grantedAt(c, name) >= o.from && j.grantedAt(c, name) <= o.seen
		})
	}))
}

// grantedAt is when Redis gave a name to a call that was granted. That is the last
// time, unless the call was answered by the late reply to an earlier ask.
func (j *judge) grantedAt(c *call, name string) instant {
	at := -never
	for _, s := range j.stays[name] {
		began := j.steps[name][s.first]
		if s.call != c.id || s.role != holding || s.from > c.answered || began.loss != "" {
			continue
		}
		at = s.from
		// After a hand-off, the ask that confirms it comes later in the stay.
		if slices.ContainsFunc(j.asks(c, name), func(ask *step) bool { return s.from <= ask.at && ask.at < s.to && j.answeredLateBy(c, ask) }) {
			break
		}
	}
	return at
}

func (j *judge) answeredLateBy(c *call, ask *step) bool {
	return slices.ContainsFunc(j.hits, func(f hit) bool {
		return f.node == c.node && f.at == ask.cmd.sent && f.over <= c.answered && c.answered < f.over+promptly
	})
}

// checkPause wants no caller to be given what Redis granted between a loss and the
// end of its pause.
func (j *judge) checkPause(c *call) {
	for _, name := range c.names {
		at := j.grantedAt(c, name)
		for _, o := range j.outages {
			if o.from < at && c.answered < o.to-rounding && !j.metEmptyServer(c) {
				j.report("granted in a pause", c, c.answered, fmt.Sprintf("after the loss at %s, nothing was due until %s", clock(o.from), clock(o.to)))
			}
		}
	}
}

// robbed reports whether, within a span, a loss took or shortened a call's entry for
// one of its names.
func (j *judge) robbed(c *call, during span) bool {
	for _, name := range c.names {
		for i, s := range j.steps[name] {
			if s.loss == "" || s.at < during.from || s.at > during.to {
				continue
			}
			for _, was := range j.steps[name][i-1].entries() {
				if is, kept := s.find(c.id, was.role); was.call == c.id && was.until+ms > s.at && (!kept || is.until < was.until-ms) {
					return true
				}
			}
		}
	}
	return false
}

// revived reports whether a promotion brought back or prolonged a call's entry, whose
// end the replica had missed.
func (j *judge) revived(c *call, name string) bool {
	for i, s := range j.steps[name] {
		for _, is := range s.entries() {
			if s.loss == "" || is.call != c.id {
				continue
			}
			if was, had := j.steps[name][i-1].find(c.id, is.role); !had || was.until < is.until-ms {
				return true
			}
		}
	}
	return false
}

// couldNotHear reports whether a holder with a lease that outlasts a pause was cut off
// when it would have heard of the loss.
func (j *judge) couldNotHear(c *call) bool {
	return j.excuse("a lease over the pause, whose holder was cut off", c.longestLease() > pause && slices.ContainsFunc(j.outages, func(o outage) bool {
		return j.robbed(c, span{o.from, o.from}) && !j.hadTime(c.node, span{max(o.from, c.answered), o.to})
	}))
}

// hadTime reports whether a Locker was open and calm, within a span, for long enough
// to look for a loss and act on it. To find its connections reset is no trouble here.
func (j *judge) hadTime(node int, within span) bool {
	within.to = min(within.to, j.nodes[node].closeAt)
	_, calm := within.gapIn(j.cutOffs[node], lookEvery+lookBound)
	return calm
}
