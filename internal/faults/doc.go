// Package faults tests the promises on real deployments while things break.
// docs/testing.md says how to run it and what it judges.
package faults
