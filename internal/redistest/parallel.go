//go:build !race

package redistest

// parallel is how many tests run at once. They mostly wait for leases, not for the processor.
const parallel = "16"
