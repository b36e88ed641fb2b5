package flow_test

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/flow"
)

// A row is one call through some guards, and what a retry with the key "k" gets after it.
type row struct {
	name         string
	route        func(*world) handler
	meanwhile    func(*world) // once the call is blocked, or has returned
	first, retry string
	logged       string
	after        func(*world)
}

const (
	unknown     = string(flow.Unknown)
	held        = string(flow.Held)
	inProgress  = string(flow.InProgress)
	unavailable = string(flow.Unavailable)
	conflict    = string(flow.Misconfigured)
	panicked    = "panic: the handler failed"
	untouched   = "attempt 1"
	runsAgain   = "attempt 2"
)

// keyed is a handler under the key alone.
func keyed(steps ...step) func(*world) handler {
	return func(w *world) handler { return chain(does(steps...), w.once()) }
}

// timed is that under a deadline, which passes first.
func timed(steps ...step) func(*world) handler {
	return func(w *world) handler { return chain(does(isStopped, does(steps...)), deadline, w.once()) }
}

var ok = answers(200)

var table = []row{
	// What the handler's answer says.
	{name: "a success", route: keyed(ok), first: "200", retry: "replay of 200"},
	{name: "a decline", route: keyed(answers(402)), first: "402", retry: "replay of 402"},
	{name: "silence", route: keyed(), first: "silence", retry: "replay of 200"},
	{name: "not applied", route: keyed(answers(429)), first: "429", retry: runsAgain},
	{name: "a failure", route: keyed(answers(500)), first: "500", retry: unknown, logged: "the handler answered 500"},
	{name: "an error", route: keyed(fails(errHandler)), first: "error", retry: unknown, logged: "answered 500: the handler failed"},
	{name: "a panic", route: keyed(panics), first: panicked, retry: unknown},
	{name: "a cut success", route: keyed(ok, isCut), first: "200", retry: "gone"},
	{name: "an unseen answer", route: keyed(bypasses), first: "silence", retry: unknown, logged: "could not be seen"},
	{name: "only the code is seen", route: keyed(ok, bypasses), first: "200", retry: "gone"},
	{name: "the router's own", route: keyed(findsNoRoute), first: "404", retry: untouched},
	{
		name: "a failure that may run again", route: keyed(answers(500)), first: "500", retry: unknown,
		after: func(w *world) { w.equal("with WithRerun", w.retry(rerun), runsAgain) },
	},

	// What the application says.
	{name: "kept failure", route: keyed(keeps, answers(500)), first: "500", retry: "replay of 500"},
	{name: "kept and not applied", route: keyed(keeps, answers(429)), first: "429", retry: "replay of 429"},
	{name: "kept and unseen", route: keyed(keeps, bypasses), first: "silence", retry: "gone"},
	{name: "kept, then a panic", route: keyed(keeps, panics), first: panicked, retry: unknown},
	{name: "kept, then the router's", route: keyed(keeps, findsNoRoute), first: "404", retry: "replay of 404"},
	{name: "kept overrides nothing done", route: keyed(nothingDone, keeps, answers(500)), first: "500", retry: "replay of 500"},
	{name: "nothing done", route: keyed(nothingDone, answers(500)), first: "500", retry: runsAgain},
	{name: "nothing done, then a success", route: keyed(nothingDone, ok), first: "200", retry: "replay of 200"},
	{name: "nothing done, then a panic", route: keyed(nothingDone, panics), first: panicked, retry: unknown},
	{name: "nothing done, unseen", route: keyed(nothingDone, answers(500), bypasses), first: "500", retry: unknown},
	{name: "nothing done, but nobody knows", route: keyed(nothingDone, fails(core.ErrOutcomeUnknown)), first: "error", retry: unknown},
	{name: "Keep reaches every key of the response", first: "500", retry: "replay of 500", route: func(w *world) handler {
		return chain(does(keeps, answers(500)), w.once(), w.lock("l"), w.guard(true, "inner", nil))
	}},
	{name: "Keep does not reach a caller's", first: "500", retry: unknown, route: func(w *world) handler {
		return chain(inProcess(chain(does(keeps, answers(500)), w.guard(true, "inner", nil)), true), w.once())
	}},
	{name: "NothingDone reaches only the innermost key", first: "500", retry: unknown, route: func(w *world) handler {
		return chain(does(nothingDone, answers(500)), w.once(), w.guard(true, "inner", nil))
	}},

	// A handler that is told to stop.
	{name: "late success", route: timed(ok), first: "200", retry: "replay of 200"},
	{name: "late cut success", route: timed(ok, isCut), first: "200", retry: unknown, logged: "was cancelled"},
	{name: "late decline", route: timed(answers(402)), first: "402", retry: unknown},
	{name: "late and not applied", route: timed(answers(429)), first: "429", retry: unknown},
	{name: "late silence", route: timed(), first: "silence", retry: unknown},
	{name: "late and kept", route: timed(keeps, answers(402)), first: "402", retry: "replay of 402"},
	{name: "late, nothing done", route: timed(nothingDone, answers(500)), first: "500", retry: runsAgain},
	{name: "a deadline between key and lock", first: "402", retry: unknown, route: func(w *world) handler {
		return chain(does(isStopped, answers(402)), w.once(), deadline, w.lock("l"))
	}},
	{name: "a deadline between two locks", first: "402", retry: unknown, route: func(w *world) handler {
		return chain(does(isStopped, answers(402)), w.once(), w.lock("l"), deadline, w.lock("inner"))
	}},
	{name: "that deadline, unmet", first: "402", retry: "replay of 402", route: func(w *world) handler {
		return chain(answers(402), w.once(), deadline, w.lock("l"))
	}},
	{name: "the claim is lost", first: unknown, retry: unknown, route: func(w *world) handler { return chain(w.loses(claim), w.once()) }},
	{name: "a lock further in is lost", first: unknown, retry: unknown, route: func(w *world) handler {
		return chain(w.loses("l"), w.once(), w.lock("l"))
	}},
	{name: "not applied after that", first: "429", retry: unknown, route: func(w *world) handler {
		return chain(does(w.loses("l"), answers(429)), w.once(), w.lock("l"))
	}},
	{name: "a lock further out is lost", first: "402", retry: unknown, route: func(w *world) handler {
		return chain(does(w.loses("l"), isStopped, answers(402)), w.lock("l"), w.once())
	}},
	{name: "silence after that, and after a deadline", first: unknown, retry: unknown, route: func(w *world) handler {
		return chain(does(isStopped, w.loses("l")), w.lock("l"), deadline, w.once())
	}},
	{name: "the lock of an in-process call is lost", first: "402", retry: unknown, route: func(w *world) handler {
		return chain(does(inProcess(chain(w.loses("l"), w.lock("l")), false), answers(402)), w.once())
	}},
	{name: "silence after a loss is no refusal to a key further out", first: unknown, retry: unknown, route: func(w *world) handler {
		return chain(w.loses("once\x1finner"), w.once(), w.guard(true, "inner", []option{func(g *guard) {
			g.render = func(r *response, reason flow.Reason) int { r.write(500, string(reason)); return 500 }
		}}))
	}},
	{name: "an early Unlock is no stop", first: "402", retry: "replay of 402", route: func(w *world) handler {
		return chain(does(func(ctx context.Context, _ *response) {
			own, _ := core.FromContext(ctx)
			w.ok(own.Unlock(ctx))
		}, answers(402)), w.once(), w.lock("l"))
	}},
	{name: "a hang-up is no stop", first: "402", retry: "replay of 402", route: func(w *world) handler {
		return chain(does(func(context.Context, *response) { w.hangUp() }, sleeps, answers(402)), w.once(waiting), w.lock("l"))
	}},

	// Refusals further in.
	{name: "refused", first: held, retry: untouched, route: func(w *world) handler { return chain(ok, w.once(), w.busy()) }},
	{name: "refused behind another lock", first: held, retry: untouched, route: func(w *world) handler {
		return chain(ok, w.once(), w.lock("l"), w.busy())
	}},
	{name: "the router's own, behind a lock", first: "404", retry: untouched, route: func(w *world) handler {
		return chain(findsNoRoute, w.once(), w.lock("l"))
	}},
	{name: "refused after the handler of another lock", first: held, retry: unknown, logged: "passed on a refusal", route: func(w *world) handler {
		return chain(does(chain(does(), w.lock("l")), chain(ok, w.busy())), w.once())
	}},
	{name: "refused after an unguarded handler", first: held, retry: unknown, route: func(w *world) handler {
		return chain(does(chain(does(), w.lock("l", skipped)), chain(ok, w.busy())), w.once())
	}},
	{name: "refused after Keep", first: held, retry: "gone", route: func(w *world) handler {
		return chain(does(keeps, chain(ok, w.busy())), w.once())
	}},
	{name: "refused after the answer began", first: "200", retry: "replay of 200", route: func(w *world) handler {
		return chain(does(ok, chain(ok, w.busy())), w.once())
	}},
	{name: "an in-process refusal is passed on", first: held, retry: unknown, route: func(w *world) handler {
		return chain(inProcess(chain(ok, w.busy()), true), w.once())
	}},
	{name: "an in-process refusal is dropped", first: "402", retry: "replay of 402", route: func(w *world) handler {
		return chain(does(inProcess(chain(ok, w.busy()), false), answers(402)), w.once())
	}},
	{name: "a refusal arrives later", first: "423", retry: untouched, route: func(w *world) handler {
		return chain(ok, w.once(), then(answers(423)), w.busy(rendersLater(423)))
	}},
	{name: "a refusal is left as an error", first: "error", retry: untouched, route: func(w *world) handler {
		return chain(ok, w.once(), then(fails(errHandler)), w.busy(rendersLater(0)))
	}},
	{name: "a refusal is silent", first: "silence", retry: untouched, route: func(w *world) handler {
		return chain(ok, w.once(), w.busy(rendersLater(0)))
	}},
	{name: "a refusal goes unseen", first: "silence", retry: untouched, route: func(w *world) handler {
		return chain(ok, w.once(), then(bypasses), w.busy(rendersLater(409)))
	}},
	{name: "a fallback succeeds", first: "202", retry: "replay of 202", route: func(w *world) handler {
		return chain(ok, w.once(), then(answers(202)), w.busy(rendersLater(0)))
	}},
	{name: "a fallback is silent", first: "silence", retry: "replay of 200", route: func(w *world) handler {
		return chain(ok, w.once(), w.busy(rendersLater(409)))
	}},
	{name: "a fallback fails", first: "500", retry: unknown, route: func(w *world) handler {
		return chain(ok, w.once(), then(answers(500)), w.busy(rendersLater(409)))
	}},
	{name: "a fallback panics", first: panicked, retry: unknown, route: func(w *world) handler {
		return chain(ok, w.once(), then(panics), w.busy(rendersLater(409)))
	}},
	{name: "a refusal's renderer panics", first: panicked, retry: unknown, route: func(w *world) handler {
		return chain(ok, w.once(), w.busy(func(g *guard) { g.render = func(*response, flow.Reason) int { panic(errHandler) } }))
	}},
	{name: "a guard's hook panics", first: panicked, retry: untouched, route: func(w *world) handler {
		return chain(ok, w.once(), w.lock("l", func(g *guard) { g.skip = func() bool { panic(errHandler) } }))
	}},
	{name: "a panic under a lock", first: panicked, retry: unknown, route: func(w *world) handler { return chain(panics, w.once(), w.lock("l")) }},
	{name: "a panic after a replay further in", first: panicked, retry: unknown, route: func(w *world) handler {
		inner := w.guard(true, "inner", nil)
		send(bg, chain(ok, inner))
		return chain(ok, w.once(), then(panics), inner)
	}},

	// A call's own holds.
	{name: "a lock in itself", first: conflict, retry: untouched, logged: "would wait for itself", route: func(w *world) handler {
		return chain(ok, w.lock("l"), w.once(), w.lock("l", waiting))
	}},
	{name: "a key in itself", first: conflict, retry: untouched, route: func(w *world) handler { return chain(ok, w.once(), w.once()) }},
	{name: "a key and a lock of one name", first: "200", retry: "replay of 200", route: func(w *world) handler { return chain(ok, w.once(), w.lock("k")) }},
	{name: "shared in shared", first: "200", route: func(w *world) handler { return chain(ok, w.lock("l", shared), w.lock("l", shared)) }},
	{name: "exclusive in shared", first: conflict, route: func(w *world) handler { return chain(ok, w.lock("l", shared), w.lock("l")) }},
	{name: "shared in exclusive", first: conflict, route: func(w *world) handler { return chain(ok, w.lock("l"), w.lock("l", shared)) }},
	{name: "another limit", first: conflict, route: func(w *world) handler { return chain(ok, w.lock("l", limit(2)), w.lock("l", limit(3))) }},
	{name: "up to a limit", first: "200", route: func(w *world) handler { return chain(ok, w.lock("l", limit(2)), w.lock("l", limit(2))) }},
	{name: "past a limit", first: conflict, route: func(w *world) handler {
		return chain(ok, w.lock("l", limit(2)), w.lock("l", limit(2)), w.lock("l", limit(2)))
	}},
	{name: "an in-process call competes", first: held, route: func(w *world) handler {
		return chain(inProcess(chain(ok, w.lock("l")), true), w.lock("l"))
	}},
	{name: "a lock that was released is taken again", first: "200", route: func(w *world) handler {
		return chain(func(ctx context.Context, r *response) {
			own, _ := core.FromContext(ctx)
			w.ok(own.Unlock(ctx))
			chain(ok, w.lock("l"))(context.WithoutCancel(ctx), r)
		}, w.lock("l"))
	}},

	// Waits.
	{name: "served in the end", first: "200", route: func(w *world) handler { return chain(ok, w.busy(waiting)) }, meanwhile: (*world).release},
	{name: "waited in vain", first: held, retry: untouched, route: func(w *world) handler { return chain(ok, w.once(), w.busy(waiting)) }},
	{
		name: "a hang-up ends the wait for a lock", first: held, route: func(w *world) handler { return chain(ok, w.busy(waiting)) },
		meanwhile: func(w *world) { w.hangUp(); synctest.Wait(); w.release() },
	},
	{name: "a hang-up crosses the grant of a lock", first: unavailable, route: func(w *world) handler {
		w.on(core.EventGranted, "l", w.hangUp)
		return chain(ok, w.lock("l", failOpen))
	}},
	{name: "a hang-up crosses the grant of a claim", first: unavailable, retry: untouched, route: func(w *world) handler {
		w.on(core.EventGranted, "k", func() { w.observed.Store(nil); w.hangUp() })
		return chain(ok, w.once(waiting))
	}},
	{name: "a duplicate waits for the result", first: "replay of 200", retry: "replay of 200", route: duplicate(waiting)},
	{name: "a duplicate that may not wait", first: inProgress, retry: inProgress, route: duplicate()},
	{name: "a hang-up ends a duplicate's wait", first: inProgress, retry: inProgress, route: duplicate(waiting), meanwhile: func(w *world) { w.hangUp() }},
	{name: "too many wait", first: "200", route: func(w *world) handler {
		route := chain(ok, w.busy(waiting, func(g *guard) { g.MaxWaiters = 1 }))
		w.equal("one that has left its place", send(bg, route), held)
		earlier := start(bg, route)
		began := time.Now()
		w.equal("one too many", fmt.Sprint(send(bg, route), " after ", time.Since(began)), held+" after 0s")
		w.release()
		w.equal("the one that waited", <-earlier, "200")
		return route
	}},
	{name: "one that runs is no waiter", first: "200", route: func(w *world) handler {
		route := chain(does(sleeps, ok), w.lock("l", waiting, func(g *guard) { g.MaxWaiters = 1 }))
		start(bg, route)
		return route
	}},

	// Waiting is not an attempt.
	{
		name: "a wait suspends every key, and its end resumes them", first: "200", retry: "replay of 200",
		route: func(w *world) handler {
			return chain(does(w.recordIs("running"), ok), w.once(), w.guard(true, "inner", nil), w.busy(waiting))
		},
		meanwhile: func(w *world) { w.equal("the record", w.record(), "failed"); w.release() },
	},
	{name: "a wait after Keep", first: "200", retry: "replay of 200", meanwhile: staysMarked, route: func(w *world) handler {
		return chain(does(keeps, chain(ok, w.busy(waiting))), w.once())
	}},
	{name: "a wait after the handler of another lock", first: "200", meanwhile: staysMarked, route: func(w *world) handler {
		return chain(does(chain(does(), w.lock("l")), chain(ok, w.busy(waiting))), w.once())
	}},
	{name: "the wait of an in-process call", first: "200", meanwhile: staysMarked, route: func(w *world) handler {
		return chain(inProcess(chain(ok, w.busy(waiting)), true), w.once())
	}},
	{name: "the handler's own wait", first: "200", meanwhile: staysMarked, route: func(w *world) handler {
		w.busy()
		return chain(does(func(ctx context.Context, _ *response) {
			w.ok(w.locker.Do(ctx, "busy", func(context.Context) error { return nil }))
		}, ok), w.once(), w.lock("l", waiting))
	}},
	{
		name: "no handler without a resume", first: unavailable, retry: untouched,
		route:     func(w *world) handler { return chain(ok, w.once(), w.busy(waiting, failOpen)) },
		meanwhile: func(w *world) { w.fail(" resume "); w.release() },
	},
	{
		name: "no handler once the claim is gone", first: unavailable, retry: untouched,
		route:     func(w *world) handler { return chain(ok, w.once(), w.busy(waiting)) },
		meanwhile: func(w *world) { w.ok(w.rdb.Del(bg, "lock:"+claim).Err()); w.release() },
	},
	{
		name: "the claim is lost in a wait that is in vain", first: held, retry: untouched,
		route:     func(w *world) handler { return chain(ok, w.once(), w.busy(longWait)) },
		meanwhile: func(w *world) { w.loses(claim)(bg, nil) },
	},
	{name: "a fallback after a wait is marked", first: "202", retry: "replay of 202", route: func(w *world) handler {
		return chain(ok, w.once(), then(w.recordIs("running"), answers(202)), w.busy(waiting, rendersLater(409)))
	}},
	{
		name: "failing open after a wait is marked", first: "200", retry: "replay of 200",
		route: func(w *world) handler {
			return chain(does(w.recordIs("running"), ok), w.once(), w.busy(longWait, failOpen))
		},
		meanwhile: func(w *world) { w.fail("lock:busy") },
	},
	{
		name: "no failing open without a resume", first: unavailable, retry: untouched,
		route:     func(w *world) handler { return chain(ok, w.once(), w.busy(longWait, failOpen)) },
		meanwhile: func(w *world) { w.fail("lock:busy", " resume ") },
	},

	// Outages.
	{name: "a lock in an outage", first: unavailable, logged: "answering 503", route: func(w *world) handler { w.fail(""); return chain(ok, w.lock("l")) }},
	{name: "a key in an outage", first: unavailable, retry: untouched, route: func(w *world) handler { w.fail(""); return chain(ok, w.once()) }},
	{name: "a lock fails open", first: "200", logged: "unguarded", route: func(w *world) handler { w.fail(""); return chain(ok, w.lock("l", failOpen)) }},
	{name: "a key fails open, and is known", first: "k 0", retry: untouched, route: func(w *world) handler {
		w.fail("")
		return chain(func(ctx context.Context, r *response) {
			r.write(200, fmt.Sprint(core.OnceKey(ctx), " ", core.Attempt(ctx)))
		}, w.once(failOpen))
	}},
	{name: "a held lock does not fail open", first: held, route: func(w *world) handler { return chain(ok, w.busy(failOpen)) }},
	{name: "a deadline does not fail open", first: unavailable, route: func(w *world) handler {
		w.fail("")
		return chain(ok, deadline, w.lock("l", failOpen))
	}},
	{name: "a name that is too long", first: string(flow.BadName), route: func(w *world) handler {
		return chain(ok, w.lock("l", failOpen, func(g *guard) { g.key.Name = strings.Repeat("n", 2000) }))
	}},
	{name: "a record that cannot be read", first: string(flow.Unreadable), logged: "cannot be read", route: func(w *world) handler {
		w.retry()
		w.ok(w.rdb.Set(bg, w.rdb.Keys(bg, "*\x1fr").Val()[0], "9 what", time.Hour).Err())
		return chain(ok, w.once(failOpen))
	}},

	// Records of earlier releases.
	{name: "another fingerprint", first: string(flow.Reused), route: afterEarlier(ok, "other")},
	{name: "an earlier result", first: "replay of 402", route: afterEarlier(answers(402), "other", "")},
	{name: "an earlier unknown outcome", first: unknown, route: afterEarlier(answers(500), "")},
	{name: "an earlier failure", first: runsAgain, route: afterEarlier(answers(429), "")},

	// Holds that outlast the chain.
	{
		name: "a timeout further in", first: "402", retry: inProgress, logged: "has fired", after: freeAfterTTL(unknown),
		route: func(w *world) handler { return chain(does(isStopped, answers(402)), w.once(), w.lock("l"), timeout) },
	},
	{
		name: "its failure is not the handler's", first: "500", retry: inProgress, after: freeAfterTTL(unknown),
		route: func(w *world) handler {
			return chain(does(nothingDone, isAbandoned, answers(500)), w.lock("l"), w.once())
		},
	},
	{
		name: "a whole success in spite of it", first: "200", retry: "replay of 200", after: freeAfterTTL("replay of 200"),
		route: func(w *world) handler { return chain(does(isStopped, ok), w.lock("l"), w.once(), timeout) },
	},
	{name: "a timeout that has not fired", first: "500", retry: unknown, after: freeAtOnce, route: func(w *world) handler {
		return chain(answers(500), w.once(), w.lock("l"), timeout)
	}},
	{name: "a timeout further out", first: "500", retry: unknown, after: freeAtOnce, route: func(w *world) handler {
		return chain(does(isStopped, answers(500)), deadline, w.once(), w.lock("l"))
	}},
	{
		name: "a stream under a key", first: "200", retry: inProgress,
		route: func(w *world) handler { return chain(does(ok, w.streams), w.once()) },
		after: func(w *world) {
			time.Sleep(3 * ttl)
			w.equal("during the stream", w.retry(), inProgress)
			w.sent(false)
			w.equal("after it", w.retry(), "gone")
		},
	},
	{
		name: "a stream whose writer goes on", first: "200",
		route: func(w *world) handler { return chain(does(ok, w.streams), w.lock("l")) },
		after: func(w *world) { time.Sleep(3 * ttl); w.sent(true); freeAfterTTL(untouched)(w) },
	},
}

func sleeps(context.Context, *response) { time.Sleep(time.Second) }
func longWait(g *guard)                 { g.Wait = time.Minute }

// duplicate is a call whose key another is at work on.
func duplicate(opts ...option) func(*world) handler {
	return func(w *world) handler {
		start(bg, chain(does(sleeps, ok), w.once()))
		return chain(tellsAttempt, w.once(opts...))
	}
}

func staysMarked(w *world) {
	w.equal("the record", w.record(), "running")
	w.release()
}

// afterEarlier is a call with a new fingerprint, after one with none. It must be observed once.
func afterEarlier(before handler, earlier ...string) func(*world) handler {
	return func(w *world) handler {
		send(bg, chain(before, w.once()))
		outcomes := 0
		w.observed.Store(new(func(e core.Event) {
			if e.Kind == core.EventRefused || e.Kind == core.EventReplayed || e.Kind == core.EventGranted {
				outcomes++
			}
		}))
		return chain(tellsAttempt, then(func(context.Context, *response) { w.equal("outcomes", strconv.Itoa(outcomes), "1") }), w.once(func(g *guard) {
			g.key.Fingerprint, g.key.Earlier = []byte("new"), func() (all [][]byte) {
				for _, fingerprint := range earlier {
					all = append(all, []byte(fingerprint))
				}
				return all
			}
		}))
	}
}

func freeAtOnce(w *world) { w.equal("the lock is free", strconv.FormatBool(w.isFree("l")), "true") }

func freeAfterTTL(retry string) func(*world) {
	return func(w *world) {
		time.Sleep(ttl - time.Millisecond)
		w.equal("the lock is free early", strconv.FormatBool(w.isFree("l")), "false")
		time.Sleep(2 * time.Millisecond)
		freeAtOnce(w)
		w.equal("a later retry", w.retry(), retry)
	}
}

func TestVerdictsAndWaits(t *testing.T) {
	for _, row := range table {
		t.Run(row.name, func(t *testing.T) {
			t.Parallel()
			synctest.Test(t, row.run)
		})
	}
}

func (row row) run(t *testing.T) {
	w := newWorld(t)
	var ctx context.Context
	ctx, w.hangUp = context.WithCancel(bg)
	defer w.hangUp()
	got := start(ctx, row.route(w))
	if row.meanwhile != nil {
		row.meanwhile(w)
	}
	w.equal("the call", <-got, row.first)
	if w.trouble.Swap(nil) != nil {
		time.Sleep(ttl) // for the Locker to find Redis back
	}
	if row.retry != "" {
		w.equal("a retry", w.retry(), row.retry)
	}
	if !strings.Contains(w.logs.String(), row.logged) {
		t.Errorf("the log lacks %q:\n%s", row.logged, w.logs.String())
	}
	if row.after != nil {
		row.after(w)
	}
}
