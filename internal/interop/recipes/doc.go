// Package recipes runs those snippets of the manual that need other people's modules.
package recipes
