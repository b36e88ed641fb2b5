//go:build unix

package main

import (
	"net"
	"strings"
	"sync/atomic"
	"testing"
)

// listen starts a server that hangs up on everyone, and counts them.
func listen(t *testing.T) (addr string, callers *atomic.Int64) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	callers = new(atomic.Int64)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			callers.Add(1)
			_ = conn.Close()
		}
	}()
	return listener.Addr().String(), callers
}

func TestBadCommandLineGetsOneLineAndSendsNothing(t *testing.T) {
	t.Parallel()
	addr, callers := listen(t)
	s := &site{T: t, url: "redis://" + addr}
	for line, want := range map[string]string{
		"":                                   "want a command: list, show",
		"lsit":                               "want a command",
		"-colour list":                       "not defined: -colour",
		"list -replicas many":                "-replicas",
		"list -replicas -1":                  "-replicas is negative",
		"list -grace -1s":                    "-grace",
		"list -prefix {":                     "-prefix",
		"list -yes":                          "list has no flag -yes",
		"-ttl 5s show a":                     "show has no flag -ttl",
		"list order: -json":                  "flags before the arguments",
		"free a -yes":                        "flags before the arguments",
		"check now":                          "want redlatch check",
		"show":                               "want redlatch show [flags] NAME",
		"show a\x1bb":                        "control byte",
		"-\x1b[2J list":                      `\x1b[2J`,
		"run a true":                         "NAME -- COMMAND",
		"run a --":                           "NAME -- COMMAND",
		"run -- true":                        "NAME -- COMMAND",
		"run a -wait 1s -- true":             "flags before the arguments",
		"run -wait 5 a -- true":              "-wait",
		"run -wait -1s a -- true":            "-wait is negative",
		"run -ttl 0 a -- true":               "-ttl is under",
		"run -min-hold -1s a -- true":        "-min-hold is negative",
		"run -grace 5s a -- true":            "-grace",
		"resolve -body /dev/null k":          "either -status",
		"resolve -raw -status 200 k":         "either -status",
		"resolve -status 200 k":              "needs -body",
		"resolve -raw -body /no/such k":      "no such file",
		"resolve -raw -header a:b k":         "-header goes with -status",
		"resolve -code OK -body /dev/null k": "-code wants an error's code",
		"resolve -message a..b -body /dev/null k":           "full name",
		"resolve -message a.B -body main.go k":              "binary form",
		"forget -":                                          "needs -yes",
		"forget -yes -force -":                              "-force takes one key",
		"show user ann -json":                               "flags before the arguments",
		"list -cert main.go":                                "rediss",
		"resolve -header a k":                               "Name: value",
		"resolve -status 99 -body /dev/null k":              "from 200 to 599",
		"resolve -status 200 -header (:b -body /dev/null k": "header",
	} {
		if p := s.run(exitUsage, strings.Fields(line)...).wantError(want); p.stdout.String() != "" {
			t.Errorf("%q printed %q", line, &p.stdout)
		}
	}
	if n := callers.Load(); n > 0 {
		t.Errorf("%d connections were made", n)
	}
}

func TestHelpNeedsNoRedisAndShowsNoPassword(t *testing.T) {
	t.Parallel()
	addr, _ := listen(t)
	s := &site{T: t, url: "redis://:hunter2@" + addr}
	for _, args := range [][]string{{"-h"}, {"help"}, {"run", "--help"}} {
		p := s.run(0, args...).wantOutput("unresolved [PREFIX]", "run NAME -- COMMAND", "-min-hold D")
		if strings.Contains(p.stdout.String(), "hunter2") {
			t.Errorf("the help has the password:\n%s", &p.stdout)
		}
	}
}

func TestFlagsGoOnEitherSideOfTheCommand(t *testing.T) {
	s := newSite(t)
	s.hold("shop:order:1")
	url := s.url
	s.url = ""
	s.run(exitUsage, "list").wantError("set -url or REDIS_URL, such as redis://")
	s.run(0, "-url", url, "-json", "list", "-prefix", "lock:shop:").wantOutput(`"name":"order:1"`)
	s.run(0, "list", "-url", url, "-prefix", "", "-json").wantOutput(`"name":"lock:shop:order:1"`)
}
