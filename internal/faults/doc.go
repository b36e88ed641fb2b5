// Package faults tests the promises on real deployments while things break.
// docs/guarantees.md says how to run it, and what it found.
package faults
