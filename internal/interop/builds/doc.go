// Package builds tests programs that are built with other versions: of redlatch, and of its neighbours.
package builds
