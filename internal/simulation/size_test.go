//go:build !race

package simulation

const defaultOperations = 6000
