package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/redlatch/redlatch/core"
)

// An invocation is a parsed command line.
type invocation struct {
	command command
	name    string   // the NAME, KEY or PREFIX
	joined  bool     // from several parts
	program []string // what follows "--"

	url, prefix string
	tls         tlsFiles
	replicas    int
	grace       time.Duration
	unguarded   bool

	json, yes, force bool

	status        int
	raw           bool
	message, code string
	bodyFile      string
	header        http.Header

	answer answer       // made by validAnswer
	listed []recordItem // read by validForget

	wait, ttl, minHold time.Duration
}

type action func(*session, context.Context) error

type command struct {
	name     string
	argument string // in brackets if it may be left out
	summary  string
	flags    []string // besides commonFlags

	validate action // gets a context that has ended
	do       action
}

const programArgument = "NAME -- COMMAND..."

var urlWithLogin = regexp.MustCompile(`(?s)^(rediss?|unix)://.*(@|password=)`)

var commonFlags = []string{"url", "prefix", "cacert", "cert", "key", "replicas", "grace", "no-loss-guard"}

var commands = []command{
	{"list", "[PREFIX]", "List the held locks", []string{"json"}, (*session).alwaysValid, (*session).list},
	{"show", "NAME", "Show who holds a lock, or the record of a key", []string{"json"}, (*session).validName, (*session).show},
	{"unresolved", "[PREFIX]", "List the keys whose outcome is unknown", []string{"json"}, (*session).alwaysValid, (*session).unresolved},
	{"check", "", "Check that Redis grants locks, and how it is set up", []string{"json"}, (*session).alwaysValid, (*session).check},
	{"free", "NAME", "Take a lock from its holders", []string{"yes"}, (*session).validName, (*session).free},
	{"forget", "KEY", "Drop a key's record, so that a retry runs again", []string{"yes", "force"}, (*session).validForget, (*session).forget},
	{"resolve", "KEY", "Store the response that retries of a key get", []string{"yes", "force", "body", "status", "header", "message", "code", "raw"},
		(*session).validAnswer, (*session).resolve},
	{"run", programArgument, "Run a command under a lock", []string{"wait", "ttl", "min-hold"}, (*session).validRun, (*session).run},
}

func (*session) alwaysValid(context.Context) error { return nil }

func (s *session) validName(ended context.Context) error {
	_, err := s.locker.Inspect(ended, s.name)
	return err
}

func (in *invocation) flagSet() *flag.FlagSet {
	set := flag.NewFlagSet("redlatch", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.StringVar(&in.url, "url", "", "the `URL` of Redis, such as redis://localhost:6379 (default $REDIS_URL)")
	set.StringVar(&in.prefix, "prefix", "lock:", "what every key starts with, as in your services' WithPrefix")
	set.StringVar(&in.tls.authority, "cacert", "", "for rediss://, trust the CA in this PEM `FILE`, in place of the system's")
	set.StringVar(&in.tls.cert, "cert", "", "for rediss://, the PEM `FILE` of the client's certificate")
	set.StringVar(&in.tls.key, "key", "", "the PEM `FILE` of its private key (default: that of -cert)")
	set.IntVar(&in.replicas, "replicas", 0, "wait until `N` replicas have each grant and record, as in WithReplicas")
	set.DurationVar(&in.grace, "grace", 0, "grant nothing for `D` after a failover, as in WithFailoverGrace")
	set.BoolVar(&in.unguarded, "no-loss-guard", false, "grant though Redis may have lost data, as in WithoutLossGuard")
	set.BoolVar(&in.json, "json", false, "print JSON lines, not a table")
	set.BoolVar(&in.yes, "yes", false, "do not ask")
	set.BoolVar(&in.force, "force", false, "forget a record whose outcome is not unknown; resolve a key that was resolved before")
	set.StringVar(&in.bodyFile, "body", "", "the `FILE` with the response's body, or - for standard input")
	set.IntVar(&in.status, "status", 0, "the HTTP status `CODE`, for the key of a route")
	set.Func("header", "an HTTP header, as `'Name: value'`; may be repeated", in.addHeader)
	set.StringVar(&in.message, "message", "", "for an RPC's success, the full `NAME` of the response, whose binary form is the body")
	set.StringVar(&in.code, "code", "", "for an RPC's error, its `CODE`, such as FailedPrecondition; the body is its text")
	set.BoolVar(&in.raw, "raw", false, "store the body as it is, for a key of core.Once")
	set.DurationVar(&in.wait, "wait", 0, "wait up to `D` for a held lock")
	set.DurationVar(&in.ttl, "ttl", 10*time.Second, "the lease: a crash blocks others for `D`, or for -min-hold if that is longer")
	set.DurationVar(&in.minHold, "min-hold", 0, "keep the name taken for `D`, however soon the command ends")
	return set
}

func (in *invocation) addHeader(line string) error {
	name, value, found := strings.Cut(line, ":")
	if !found {
		return errors.New("want 'Name: value'")
	}
	in.header.Add(name, strings.TrimSpace(value))
	return nil
}

// parse takes flags on either side of the command's name. It returns an invocation with an error too.
func parse(args []string) (*invocation, error) {
	in := &invocation{header: http.Header{}}
	set := in.flagSet()
	// There is no default server: under cron's bare environment, each host would lock its own.
	in.url = os.Getenv("REDIS_URL")

	if err := set.Parse(args); err != nil {
		return in, usagef("%w", err)
	}
	if set.Arg(0) == "help" {
		return in, flag.ErrHelp
	}
	found := slices.IndexFunc(commands, func(c command) bool { return c.name == set.Arg(0) })
	if found < 0 {
		return in, usagef("want a command: %s; see redlatch -h", commandNames())
	}
	in.command = commands[found]
	if err := set.Parse(set.Args()[1:]); err != nil {
		return in, usagef("%w", err)
	}
	var err error
	set.Visit(func(f *flag.Flag) {
		if !slices.Contains(commonFlags, f.Name) && !slices.Contains(in.command.flags, f.Name) {
			err = usagef("%s has no flag -%s", in.command.name, f.Name)
		}
	})
	if err != nil {
		return in, err
	}
	return in, in.takeArguments(set)
}

func (in *invocation) takeArguments(set *flag.FlagSet) error {
	args, wanted := set.Args(), in.command.argument
	isFlag := func(arg string) bool {
		name, _, _ := strings.Cut(strings.TrimLeft(arg, "-"), "=")
		return strings.HasPrefix(arg, "-") && set.Lookup(name) != nil
	}
	switch {
	case len(args) == 0 && (wanted == "" || wanted[0] == '['):
		return nil
	case len(args) > 2 && wanted == programArgument && args[1] == "--":
		args, in.program = args[:1], args[2:]
	case len(args) == 0 || wanted == "" || wanted == programArgument || slices.ContainsFunc(args[1:], isFlag):
		return usagef("want %s, with all flags before the arguments", strings.TrimSpace("redlatch "+in.command.name+" [flags] "+wanted))
	}
	in.name, in.joined = args[0], len(args) > 1
	switch {
	case slices.ContainsFunc(args, urlWithLogin.MatchString): // which would be printed as a name
		return usagef("the URL of Redis goes after -url")
	case in.joined && slices.Contains(args, ""):
		return usagef("a part of the name is empty")
	case in.joined && wanted[0] == '[': // or user 4 would cover user 42
		in.name = core.Name(args...) + ":"
	case in.joined:
		in.name = core.Name(args...)
	}
	return nil
}

func commandNames() string {
	var names []string
	for _, c := range commands {
		names = append(names, c.name)
	}
	return strings.Join(names, ", ")
}

func printHelp() error {
	var rows [][]string
	for _, c := range commands {
		rows = append(rows, []string{"  " + c.name + " " + c.argument, c.summary, "-" + strings.Join(c.flags, " -")})
	}
	fmt.Print("Usage: redlatch COMMAND [flags] [arguments]\n\n")
	if err := printTable(rows); err != nil {
		return err
	}
	fmt.Printf(`
Several arguments are escaped and joined as a middleware does it: show user 'auth0|5f' k1.
To forget many keys: redlatch unresolved -json | redlatch forget -yes -
All commands take -%s.

`, strings.Join(commonFlags, " -"))
	set := new(invocation).flagSet()
	set.SetOutput(os.Stdout)
	set.PrintDefaults()
	return nil
}
