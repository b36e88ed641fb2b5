// Package examples holds runnable programs: shop, which needs nothing but Go, and
// the smallest use of each framework.
package examples
