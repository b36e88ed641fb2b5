// Package faults tests the promises on real deployments while things break.
// CONTRIBUTING.md says how to run it and what it judges.
package faults
