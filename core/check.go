package core

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/store"
)

// Check returns an error unless a lock could be granted now on every master. It is
// for readiness probes. On each it takes and releases a lock that no other call can
// name, waiting for replicas under [WithReplicas]. The [Observer] is not told. Behind
// a proxy that hides its shards it tries 16 names, which may miss one.
//
// A master that is paused, since it may have lost data, gives a warning: an error would take every
// instance from its load balancer at once. Under [WithFailoverGrace] it is an error, and the
// first Check begins the pause of each new master.
//
// The error is [ErrUnavailable], [ErrClosed] or that of a cancelled ctx. The call
// is bounded by [WithTimeout].
//
// The warnings, at most one for each code, tell of settings that put locks at risk.
// They can come with an error, and may then explain it. What cannot be read within a
// quarter of the time is skipped, so having none proves nothing. Check needs no
// CONFIG.
func (l *Locker) Check(ctx context.Context) ([]Warning, error) {
	l.checking.Add(1) // before admit, so that Close either waits for this call or refuses it
	defer l.checking.Add(-1)
	if err := l.admit(ctx); err != nil {
		return nil, err
	}
	var helpers sync.WaitGroup
	defer helpers.Wait()
	bounded, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	helpers.Go(func() {
		select {
		case <-l.closed:
			cancel()
		case <-bounded.Done():
		}
	})

	warnings, err := l.check(bounded)
	switch {
	case l.isClosed():
		return nil, ErrClosed
	case err != nil:
		return warnings, unavailable(ctx, err)
	}
	return warnings, nil
}

func (l *Locker) check(ctx context.Context) ([]Warning, error) {
	samples := store.ShardSamples
	if l.store.OneKeyspace() {
		samples = 1
	}
	masters, err := l.store.Masters(ctx, samples)
	if err != nil {
		return nil, err
	}

	// The survey runs beside the proof, and has less time: what only adds a warning
	// must not make a healthy service miss its probe's deadline.
	deadline, _ := ctx.Deadline()
	surveyTime := time.Until(deadline) / 4
	surveying, cancel := context.WithTimeout(ctx, surveyTime)
	defer cancel()
	var (
		survey      sync.WaitGroup
		infos       []store.Info
		pubSubFault string
	)
	survey.Go(func() { infos, _ = l.store.Infos(surveying, masters) })
	survey.Go(func() { pubSubFault = l.store.PubSubFault(surveying, masters[0], surveyTime/2) })
	paused, err := l.proveGrant(ctx, masters)
	if l.grace > 0 {
		paused, err = nil, cmp.Or(err, paused)
	}
	if err == nil {
		err = l.store.ProveCoverage(ctx)
	}
	survey.Wait()

	warnings := l.settingWarnings(infos)
	if pubSubFault != "" && err == nil { // otherwise it is just one more sign of the failure
		warnings = append(warnings, pubSubWarning(pubSubFault, l.prefix))
	}
	return append(warnings, l.guardWarnings(paused)...), err
}

// proveGrant asks for a shared lock, because that takes the rights that waiting does.
// A free exclusive one is granted without TIME or a sorted set.
func (l *Locker) proveGrant(ctx context.Context, masters []store.Master) (paused, _ error) {
	s, err := configure([]LockOption{WithShared()})
	if err != nil {
		return nil, err
	}
	id, err := uuid.NewV7()
	if err != nil {
		return nil, err
	}
	return l.store.ProveGrant(ctx, masters, store.Bid{Token: id.String() + " " + s.owner, Mode: s.mode(), TTL: l.timeout})
}
