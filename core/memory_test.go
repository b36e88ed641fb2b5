package core_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
)

func TestAtMaxmemoryNoClaimIsGrantedBesideRefusedPermits(t *testing.T) {
	const pairs = 20
	w, server := private(t)
	l, proxy := w.proxied()
	w.take(w.locker(), "pool", core.WithLimit(1), core.WithTTL(time.Hour))
	before := fmt.Sprint(w.keys())
	w.ok(server.Admin.ConfigSet(bg, "maxmemory", "1").Err())

	_, open := jam(w, proxy)
	permits, claims := make([]error, pairs), make([]error, pairs)
	var all sync.WaitGroup
	for i, key := range numbered(pairs) {
		all.Go(func() { permits[i] = errOf(l.TryLock(bg, "pool", core.WithLimit(1))) })
		await(w, "the call has begun", func() bool { return l.Tracked() > i })
		all.Go(func() { claims[i] = refused(w, l, key, "") })
	}
	open()
	all.Wait()
	for i := range pairs {
		w.is(permits[i], core.ErrHeld)
		w.is(claims[i], core.ErrUnavailable)
		w.mentions(claims[i].Error(), "OOM")
	}
	equal(w, fmt.Sprint(w.keys()), before)
}
