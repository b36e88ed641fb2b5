package core

import (
	"log/slog"
	"math"
	"os"
	"strconv"
	"sync"
	"time"
)

// An Option configures a [Locker].
type Option func(*config)

type config struct {
	prefix    string
	timeout   time.Duration
	replicas  int
	grace     time.Duration
	unguarded bool
	logger    *slog.Logger
	observer  Observer
}

// WithPrefix sets what every key starts with. The default is "lock:". It may be
// empty. It may not contain a control byte, or a "{" that opens no hash tag.
func WithPrefix(prefix string) Option { return func(c *config) { c.prefix = prefix } }

// WithTimeout bounds one exchange with Redis, retries included. The default is
// two seconds.
func WithTimeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }

// WithReplicas makes a grant, a renewal, a fence or a Once record count only
// when n replicas have it. That narrows the window in which a failover loses a
// lock, and cannot close it. With fewer replicas online, calls that need them
// return [ErrUnavailable] and holds are lost when their leases end. A replay does
// not wait for replicas.
//
// On Cluster it needs the *redis.ClusterClient itself: with a wrapper or an
// AutoPipeliner, [New] returns [ErrInvalid].
func WithReplicas(n int) Option { return func(c *config) { c.replicas = n } }

// WithLogger sets where the Locker reports what no caller is told, such as a
// failed release. The default is [slog.Default].
func WithLogger(logger *slog.Logger) Option { return func(c *config) { c.logger = logger } }

// WithObserver sets a function that is told of each [Event].
func WithObserver(observer Observer) Option { return func(c *config) { c.observer = observer } }

// A LockOption configures one acquisition. Options are values that any number
// of goroutines may share.
type LockOption func(*settings)

// WithTTL sets the lease: how long a crashed holder blocks others. The default
// is ten seconds and the least is one millisecond. A live holder renews it when
// a third has passed.
func WithTTL(d time.Duration) LockOption { return func(s *settings) { s.ttl = d } }

// WithWait bounds the wait for a held lock, whatever the TTL. Zero is one
// attempt. By default a call waits until its context ends.
func WithWait(d time.Duration) LockOption { return func(s *settings) { s.wait = d } }

// WithoutRenewal makes the lease a fixed one. Only [Lock.Extend] prolongs it.
func WithoutRenewal() LockOption { return func(s *settings) { s.fixed = true } }

// WithMaxHold is for work that may get stuck: d after the grant the lock's
// context ends with [ErrLost], and the lease is left to run out. The outcome of a
// [Locker.Once] is then unknown, until its function stores one after all. Zero is no limit.
func WithMaxHold(d time.Duration) LockOption { return func(s *settings) { s.maxHold = d } }

// WithMinHold keeps the name taken for d from the grant, even after Unlock or a
// crash. It may not exceed a [WithMaxHold].
func WithMinHold(d time.Duration) LockOption { return func(s *settings) { s.minHold = d } }

// WithOwner sets the label that follows the UUID in the token, for whoever asks
// who holds the lock. The default is "host:pid". It may have up to 256 bytes,
// none of them a control byte.
func WithOwner(label string) LockOption { return func(s *settings) { s.owner = label } }

// WithShared asks for a read lock. Shared holders admit each other and exclude
// every other mode.
func WithShared() LockOption { return func(s *settings) { s.shared = true } }

// WithLimit asks for one of n permits. Holders with the same limit admit each
// other up to it, and exclude every other limit and mode.
func WithLimit(n int) LockOption { return func(s *settings) { s.limit, s.limited = n, true } }

// WithLabel sets [Event.Label], by which metrics group locks. Give the kind of
// lock, such as "order:{id}", never its name.
func WithLabel(label string) LockOption { return func(s *settings) { s.label = label } }

// A OnceOption configures [Locker.Once]. Besides [WithRetention] and
// [WithRerun], these LockOptions apply to its claim: [WithTTL], [WithWait],
// [WithMaxHold], [WithOwner] and [WithLabel].
type OnceOption interface{ apply(*settings) }

type onceOption func(*settings)

func (o onceOption) apply(s *settings) { o(s) }

func (o LockOption) apply(s *settings) {
	if o == nil {
		s.nilOption = true
		return
	}
	o(s)
}

// WithRetention sets how long a result is kept. The default is 24 hours. An unknown
// outcome is kept 35 times as long, up to 35 days and never for less than d.
func WithRetention(d time.Duration) OnceOption {
	return onceOption(func(s *settings) { s.retention = d })
}

// WithRerun runs the function again where Once would return
// [ErrOutcomeUnknown]. Use it for work that can tell whether it was done; see
// [Attempt].
func WithRerun() OnceOption { return onceOption(func(s *settings) { s.rerun = true }) }

const (
	defaultTTL = 10 * time.Second
	forever    = time.Duration(math.MaxInt64)
	sharedMode = "redlatch:shared"
	limitMode  = "redlatch:limit:"
)

type settings struct {
	ttl, wait, maxHold, minHold, retention   time.Duration
	owner, label                             string
	limit                                    int
	fixed, shared, limited, rerun, nilOption bool
}

var processOwner = sync.OnceValue(func() string {
	host, _ := os.Hostname()
	return host + ":" + strconv.Itoa(os.Getpid())
})

// configure applies the options of one call to the defaults.
func configure[O OnceOption](opts []O) (*settings, error) {
	s := &settings{ttl: defaultTTL, wait: forever, retention: 24 * time.Hour, owner: processOwner()}
	for _, opt := range opts {
		if OnceOption(opt) == nil {
			s.nilOption = true
			break
		}
		opt.apply(s)
	}
	return s, s.check()
}

func (s *settings) check() error {
	switch {
	case s.nilOption:
		return because(ErrInvalid, "an option is nil")
	case s.ttl < time.Millisecond:
		return because(ErrInvalid, "WithTTL is under 1 ms")
	case s.retention < time.Millisecond:
		return because(ErrInvalid, "WithRetention is under 1 ms")
	case s.wait < 0:
		return because(ErrInvalid, "WithWait is negative")
	case s.maxHold < 0:
		return because(ErrInvalid, "WithMaxHold is negative")
	case s.minHold < 0:
		return because(ErrInvalid, "WithMinHold is negative")
	case s.maxHold > 0 && s.minHold > s.maxHold:
		return because(ErrInvalid, "WithMinHold exceeds WithMaxHold")
	case s.limited && s.limit < 1:
		return because(ErrInvalid, "WithLimit is under 1")
	case s.limited && s.shared:
		return because(ErrInvalid, "WithShared and WithLimit contradict each other")
	case len(s.owner) > 256 || hasControl(s.owner):
		return because(ErrInvalid, "WithOwner is over 256 bytes or contains a control byte")
	}
	return nil
}

// grantLength is the lease that a direct grant has.
func (s *settings) grantLength() time.Duration { return max(s.ttl, s.minHold) }

// mode is what the lock key holds in place of a token; empty for exclusive.
func (s *settings) mode() string {
	switch {
	case s.shared:
		return sharedMode
	case s.limited:
		return limitMode + strconv.Itoa(s.limit)
	}
	return ""
}

// room is how many can hold a name at once in that mode.
func (s *settings) room() int {
	switch {
	case s.shared:
		return math.MaxInt
	case s.limited:
		return s.limit
	}
	return 1
}
