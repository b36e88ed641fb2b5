// Package simulation tests the promises in fake time, with several Lockers on a
// network that misbehaves. It knows core only by its public API, its commands and
// its stored formats. docs/testing.md says how to run it and what it judges.
//
//	seed ──► plan ──► world ──────────────────► history ──► checks
//	         calls    Lockers ─ network ─ Redis  what callers saw,
//	         faults                              what Redis held,
//	                                             whom the faults hit
package simulation
