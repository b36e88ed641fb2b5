// Package conformance is one suite of tests, run against ServeMux, chi, Gin and
// Echo through real HTTP connections.
package conformance
