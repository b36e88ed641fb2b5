//go:build unix && !linux

package main

import "os"

// adoptOrphans leaves them to init, which reaps them.
func adoptOrphans() {}

func ownExecutable() (string, error) { return os.Executable() }
