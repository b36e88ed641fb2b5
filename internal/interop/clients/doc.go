// Package clients tests a Locker on each kind of go-redis client, with other
// people's hooks on it and proxies behind it. Every test has many callers at once,
// because a batch of one hides most of what can go wrong.
package clients
