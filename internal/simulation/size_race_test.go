//go:build race

package simulation

// The race detector makes an operation several times as costly.
const defaultOperations = 1000
