// Package conformance tests what an adapter can get wrong: how it translates routes, bodies,
// writers, errors, panics, hang-ups, timeouts and contexts. One suite runs against ServeMux, chi,
// Gin, Echo v4 and v5, and Fiber.
//
// What no adapter can affect is tested once, in package httplock. Package rig has the harness
// of both, and the rule for tests in which time passes.
package conformance
