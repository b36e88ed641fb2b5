// Package interop tests redlatch among other people's parts: their middleware
// around its own, and their hooks and wrappers on its Redis client. It is a
// module of its own, so that they are nobody's dependencies.
package interop
