// Package simulation tests the promises in fake time, with several Lockers on a
// network that misbehaves and a Redis that loses data. It knows core only by its
// public API, the mark that a middleware suspends, its commands and its stored
// formats. CONTRIBUTING.md says how to run it and what it judges.
//
//	seed ──► plan ──► world ──────────────────► history ──► checks
//	         calls    Lockers ─ network ─ Redis  what callers saw,
//	         faults                              what Redis held,
//	         losses                              whom the faults hit
package simulation
