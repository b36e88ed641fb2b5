// Package rpcconformance has no code. Its tests hold grpclock and both connectlocks to one
// behaviour, through their libraries' real clients and a real Redis.
package rpcconformance
