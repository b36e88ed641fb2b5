//go:build race

package redistest

// With more, the race detector's work would keep tests from renewing their leases.
const parallel = "8"
