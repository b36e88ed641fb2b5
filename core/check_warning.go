package core

import (
	"fmt"

	"github.com/redlatch/redlatch/core/internal/store"
)

// A Warning is a setting of Redis that puts locks at risk or slows them down.
type Warning struct {
	Code    WarningCode
	Message string // for people: the setting and its fix. Its wording may change.
}

// WarningCode says what a [Warning] is about. The values are stable, and later
// releases may add some.
type WarningCode string

// The codes that [Locker.Check] gives, in this order.
const (
	WarningEviction       WarningCode = "eviction"         // Redis can evict live locks and records
	WarningNoPersistence  WarningCode = "no_persistence"   // a restart loses them
	WarningTooFewReplicas WarningCode = "too_few_replicas" // fewer are online than WithReplicas needs
	WarningNoPubSub       WarningCode = "no_pubsub"        // waiters learn of their grants late
	WarningNoInfo         WarningCode = "no_info"          // of all losses of data, only a wipe is noticed
	WarningPaused         WarningCode = "paused"           // a master grants nothing for now, and will again by itself
)

// A rule returns the warning that a master deserves, if any.
type rule func(store.Info) (Warning, bool)

// firstIn returns the rule's warning for the first master that deserves one.
func (r rule) firstIn(infos []store.Info) (Warning, bool) {
	for _, info := range infos {
		if warning, deserved := r(info); deserved {
			return warning, true
		}
	}
	return Warning{}, false
}

func (l *Locker) settingWarnings(infos []store.Info) (warnings []Warning) {
	for _, r := range []rule{evictionRule, persistenceRule, l.replicasRule} {
		if warning, found := r.firstIn(infos); found {
			warnings = append(warnings, warning)
		}
	}
	return warnings
}

func evictionRule(info store.Info) (Warning, bool) {
	policy, evicts := info.Evicts()
	const format = "%s has maxmemory-policy %s, so when it is full it loses locks and Once records, and grants nothing unless WithoutLossGuard is set; set maxmemory-policy noeviction."
	return Warning{WarningEviction, fmt.Sprintf(format, serverName(info), policy)}, evicts
}

func persistenceRule(info store.Info) (Warning, bool) {
	const format = "%s has appendonly no, so a restart loses the locks and Once records that no snapshot has; set appendonly yes."
	return Warning{WarningNoPersistence, fmt.Sprintf(format, serverName(info))}, info.LacksLog()
}

func (l *Locker) replicasRule(info store.Info) (Warning, bool) {
	online, known := info.Replicas()
	const format = "%s has %d of the replicas online that WithReplicas(%d) needs for any grant; add replicas, or ask for fewer."
	return Warning{WarningTooFewReplicas, fmt.Sprintf(format, serverName(info), online, l.replicas)}, known && online < l.replicas
}

func pubSubWarning(fault, prefix string) Warning {
	const format = "Pub/sub does not work (%s), so waiters find their grants up to 250 ms late; allow SUBSCRIBE and PUBLISH on the channels %s*."
	return Warning{WarningNoPubSub, fmt.Sprintf(format, fault, prefix)}
}

// guardWarnings takes the error of a pause, or nil.
func (l *Locker) guardWarnings(paused error) (warnings []Warning) {
	if l.store.Guard().Blind() {
		warnings = append(warnings, Warning{WarningNoInfo, "Scripts may not call INFO, so a failover, an eviction or a restart that keeps some data goes unnoticed, and replicas are not waited for; allow INFO."})
	}
	if paused != nil {
		warnings = append(warnings, Warning{WarningPaused, fmt.Sprintf("Redis is paused: %v.", paused)})
	}
	return warnings
}

func serverName(info store.Info) string {
	if info.Addr == "" {
		return "Redis"
	}
	return "Redis at " + info.Addr
}
