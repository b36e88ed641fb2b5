package main

import (
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

// The exit statuses. Those from 69 to 75 are from sysexits.h, and the rest are a shell's.
const (
	exitFailed      = 1
	exitUsage       = 2
	exitUnavailable = 69
	exitLost        = 70
	exitHeld        = 75
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128 // plus the signal's number
)

// An exit ends the program with a status of its own, after its cause has been printed if it has one.
type exit struct {
	status int
	cause  error

	// interrupt is set if a SIGINT ended the work, to end this process by one too. Only that
	// makes a shell stop the script that called it.
	interrupt func()
}

func (e *exit) Error() string {
	if e.cause == nil {
		return ""
	}
	return e.cause.Error()
}

func (e *exit) Unwrap() error { return e.cause }

func usagef(format string, args ...any) error {
	return &exit{status: exitUsage, cause: fmt.Errorf(format, args...)}
}

// report prints an error as one line, and returns the status to exit with.
func report(err error, redisURL string) int {
	if err == nil {
		return 0
	}
	if err.Error() != "" {
		note(hidePasswords(inOurWords.Replace(withCause(err)), redisURL))
	}
	var chosen *exit
	switch {
	case errors.As(err, &chosen):
		if chosen.interrupt != nil {
			chosen.interrupt()
		}
		return chosen.status
	case errors.Is(err, core.ErrInvalid):
		return exitUsage
	case errors.Is(err, core.ErrLost):
		return exitLost
	case errors.Is(err, core.ErrHeld):
		return exitHeld
	case errors.Is(err, core.ErrUnavailable):
		return exitUnavailable
	}
	return exitFailed
}

// remedies are for the answers, of Redis and of TLS, that come from the command line and not from an outage.
var remedies = []struct{ sign, cause string }{
	{"NOAUTH", "the URL needs a password"},
	{"WRONGPASS", "the URL has a wrong user or password"},
	{"NOPERM", "the URL's user lacks a permission"},
	{"DB index", "the URL has a bad database number"},
	{"SELECT is not allowed", "a Cluster has only database 0"},
	{"WRONGTYPE", "the key is another program's, so check the name and -prefix"},
	{"x509: certificate signed by unknown authority", "the server's certificate needs -cacert"},
	{"x509: ", "the server's certificate is refused"},
	{"remote error: tls: ", "the server refuses the connection, and may want another -cert and -key"},
}

// withCause is an error's text, in which a Redis that has answered is not called unavailable.
func withCause(err error) string {
	message, unavailable := err.Error(), core.ErrUnavailable.Error()
	_, cause, _ := strings.Cut(message, unavailable)
	for _, r := range remedies {
		if strings.Contains(cause, r.sign) {
			return strings.Replace(message, unavailable, r.cause, 1)
		}
	}
	if errors.As(err, new(redis.Error)) {
		return strings.Replace(message, unavailable, "Redis refused", 1)
	}
	return message
}

func note(message string) { fmt.Fprintln(os.Stderr, "redlatch: "+escape(message)) }

// inOurWords makes the library's messages speak of flags.
var inOurWords = strings.NewReplacer("redlatch: ", "", "WithPrefix", "-prefix", "WithReplicas", "-replicas",
	"WithFailoverGrace", "-grace", "WithoutLossGuard", "-no-loss-guard", "WithTTL", "-ttl", "WithWait", "-wait", "WithMinHold", "-min-hold",
	"unreachable: redis: nil", "unreachable, or know no such master_name")

// secrets are the parts of a URL that was given in the wrong place, and the start of an
// AUTH that Redis quotes if it does not know that command.
var secrets = regexp.MustCompile(`(?s)://.*@|password=.*|with args beginning with.*`)

// hidePasswords is for text that may quote the command line, or a server's complaint about a login.
func hidePasswords(message, redisURL string) string {
	message = secrets.ReplaceAllString(message, "...")
	parsed, err := url.Parse(redisURL)
	if err != nil {
		return message
	}
	inUserinfo, _ := parsed.User.Password()
	for _, password := range append(parsed.Query()["password"], inUserinfo) {
		// Servers quote it. Hiding it elsewhere would give away one that is part of a word.
		for _, quote := range []string{"'", `"`, "`"} {
			if password != "" {
				message = strings.ReplaceAll(message, quote+password+quote, "...")
			}
		}
	}
	return message
}
