// Package examples holds runnable programs: shop, which needs nothing but Go, and
// the smallest use of each framework. The wallet beside them is a module of its own.
package examples
