// Package info reads what a server says of itself in INFO. Any field may be missing.
package info

import (
	"strconv"
	"strings"
)

// Text is a reply to INFO, or several one after another.
type Text string

// Field returns a field's value, or "".
func (t Text) Field(name string) string {
	_, rest, _ := strings.Cut(string(t), "\n"+name+":")
	value, _, _ := strings.Cut(rest, "\r")
	return value
}

// Number returns a field's value, or 0.
func (t Text) Number(name string) int64 {
	n, _ := strconv.ParseInt(t.Field(name), 10, 64)
	return n
}

// EvictionPolicy returns the policy by which the server would evict keys if it were full, or "".
func (t Text) EvictionPolicy() string {
	if policy := t.Field("maxmemory_policy"); policy != "noeviction" {
		return policy
	}
	return ""
}

// Replicas returns how many replicas are online, and how many of those are keeping up. A replica
// is online while it still loads its first copy, and for a minute after it has frozen.
func (t Text) Replicas() (online, keepingUp int) {
	for line := range strings.Lines(string(t)) {
		if !strings.HasPrefix(line, "slave") || !strings.Contains(line, "state=online") {
			continue
		}
		online++
		// It acknowledges once a second.
		_, lag, _ := strings.Cut(line, ",lag=")
		lag, _, _ = strings.Cut(strings.TrimSpace(lag), ",")
		if (lag == "0" || lag == "1") && !strings.Contains(line, ",offset=0,") {
			keepingUp++
		}
	}
	return online, keepingUp
}
