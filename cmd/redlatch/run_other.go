//go:build !unix

package main

import "context"

var errNeedsUnix = usagef("run needs a Unix system, whose process groups let it stop all of a command")

func (*session) validRun(context.Context) error { return errNeedsUnix }
func (*session) run(context.Context) error      { return errNeedsUnix }

func serveAsHelper() {}
