//go:build unix

package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/internal/redistest"
)

// useEverything takes enough names to have some on each master.
func (s *site) useEverything(urls ...string) {
	var names []string
	for i := range 20 {
		names = append(names, fmt.Sprintf("order:%02d", i))
		s.hold(names[i])
	}
	for i, url := range urls {
		s.url = url
		if got := s.run(0, "list").column(); !slices.Equal(got, names[i:]) {
			s.Errorf("%s lists %q", url, got)
		}
		s.run(exitHeld, "run", names[i], "--", "true")
		s.run(0, "free", "-yes", names[i])
		s.run(0, "run", names[i], "--", "true")

		s.leaveUnknown(names[i])
		s.run(0, "unresolved").wantOutput(names[i])
		s.run(0, "forget", "-yes", names[i])
		s.run(0, "check").wantOutput("ready")
	}
}

// deploy starts a deployment that does not take a stall for the failure of a master.
func deploy(t *testing.T, kind string, config ...string) *redistest.Deployment {
	d := redistest.Deploy(t, kind, config...)
	must(t, d.Steady())
	return d
}

func TestCluster(t *testing.T) {
	t.Parallel()
	d := deploy(t, redistest.ClusterMasters)
	first := "redis://" + d.Addrs[0]
	s := siteAt(t, first, d.Client())
	s.run(exitUsage, "-url", first+"/3?addr="+d.Addrs[1], "list").wantError("only database 0")
	s.run(exitUsage, "-url", first+"?db=3&addr="+d.Addrs[1], "list").wantError("only database 0")
	s.useEverything(first, first+"/0?pool_size=-1", first+"?addr="+d.Addrs[1]+"&route_randomly=true",
		first+"?db=0&skip_verify=true&idle_timeout=1m", first+"?db=0&addr="+d.Addrs[1])
}

func TestClusterThatRefusesHello(t *testing.T) {
	t.Parallel()
	d := deploy(t, redistest.ClusterMasters, `rename-command HELLO ""`)
	s := siteAt(t, "redis://"+d.Addrs[0], d.Client())
	s.useEverything(s.url)
}

func TestSentinel(t *testing.T) {
	t.Parallel()
	d := deploy(t, redistest.Sentinel)
	s := siteAt(t, "redis://"+d.Addrs[0], d.Client())
	s.run(exitUsage, "list").wantError("master_name")
	s.useEverything(s.url+"?master_name=main", s.url+"?master_name=main&route_randomly=true&replica_only=true&max_retries=-5")
	s.run(0, "run", "-replicas", "1", "job", "--", "true")
	s.run(exitUnavailable, "run", "-replicas", "5", "job", "--", "true").wantError("replica")
}

func TestUnixSocketAndAUserWithTheManualsRights(t *testing.T) {
	socket := filepath.Join(t.TempDir(), "s")
	s := newSite(t, "unixsocket "+socket,
		"user app on >p/w#1 ~lock:* resetchannels &lock:* +@read +@write +@scripting +@pubsub +@connection -@dangerous +info +time +select +wait +asking +cluster|slots")
	s.useEverything("unix://"+socket, "redis://app:p%2Fw%231@"+s.server.Addr)
}

func TestServerThatRefusesHello(t *testing.T) {
	s := newSite(t, `rename-command HELLO ""`)
	s.useEverything(s.url)
}

// This one needs no redis-server. It runs alone, since under -race the embedded server is slow.
func TestEmbeddedServer(t *testing.T) {
	server, err := embedded.Start()
	must(t, err)
	t.Cleanup(func() { _ = server.Close() })
	client := server.Client().(*redis.Client)
	s := siteAt(t, "redis://:"+client.Options().Password+"@"+client.Options().Addr, client)
	s.hold("job")
	s.run(0, "list").wantOutput("job")
	s.run(exitHeld, "run", "job", "--", "/bin/sh")
}

func TestBadURLIsNotQuoted(t *testing.T) {
	t.Parallel()
	addr, _ := listen(t)
	for url, want := range map[string]string{
		addr:                                                    "want a scheme",
		"redis://" + addr + "/-1":                               "database",
		"redis://127.0.0.1:99999":                               "port",
		"hunter2:x@" + addr:                                     "want a scheme",
		"http://:hunter2@" + addr:                               "invalid URL scheme",
		"redis://:hunter2/x@" + addr:                            "special characters",
		"redis://:hunter2%@" + addr:                             "special characters",
		"redis://" + addr + "/hunter2@host":                     "special characters",
		"redis://" + addr + "#hunter2@host":                     "special characters",
		"redis://" + addr + "?hunter2@host":                     "unexpected option",
		"redis://:hunter2@" + addr + "/x":                       "invalid database number",
		"redis://:hunter2@" + addr + "?db=3;x":                  "special characters",
		"redis://:hunter2@" + addr + "?addr=hunter2":            "addr",
		"redis://:hunter2@" + addr + "?read_timeout=x":          "read_timeout",
		"redis://" + addr + "?master_name=m&password=a&hunter2": "unexpected option",
	} {
		if p := (&site{T: t, url: url}).run(exitUsage, "list").wantError(want); strings.Contains(p.stderr.String(), "hunter2") {
			t.Errorf("%s: %s", url, &p.stderr)
		}
	}
}

// As from "redis://$HOST:6379" under cron. go-redis would take it for this machine.
func TestURLNeedsAHost(t *testing.T) {
	for _, url := range []string{"redis://", "redis://:secret@:6379", "rediss:///0", "redis://?master_name=m"} {
		if _, err := parseTarget(url); err == nil || !strings.Contains(err.Error(), "host") {
			t.Errorf("%s: %v", url, err)
		}
	}
}

func TestPasswordIsNeverPrinted(t *testing.T) {
	s := newSite(t, `rename-command HELLO ""`, `rename-command AUTH ""`) // such a server quotes the login
	s.url = "redis://:hunter2" + strings.Repeat("x", 200) + "@" + s.server.Addr
	for _, p := range []*process{
		s.run(exitUnavailable, "list").wantError("unknown command"),
		s.run(exitUsage, s.url, "list"),
		s.run(exitUsage, "show", s.url),
		s.run(exitUsage, "-grace", s.url, "list"),
		s.run(exitUsage, "-grace", "redis://"+s.server.Addr+"?master_name=m&password=hunter2", "list"),
		s.run(exitUsage, "list", "order:", "-url", s.url),
	} {
		if output := p.output(); strings.Contains(output, "hunter2") {
			t.Errorf("%q: %s", p.cmd.Args[1:], output)
		}
	}
}

func TestRefusalNamesItsCauseAndNoOutage(t *testing.T) {
	s := newSite(t, "user app on >right +@all ~* &*", "user reader on >right +@connection ~*")
	must(t, s.client.HSet(t.Context(), "lock:hash", "a", "b").Err())
	locked := redistest.Start(t, "requirepass right").Addr
	at := "@" + s.server.Addr
	for _, c := range []struct{ url, line, want string }{
		{"redis://app:wrong" + at, "list", "wrong user or password"},
		{"redis://app:wrong" + at + "?addr=" + s.server.Addr, "show a", "wrong user or password"},
		{"redis://app:wrong" + at + "?master_name=main", "run a -- true", "wrong user or password"},
		{"redis://" + locked, "check", "needs a password"},
		{"redis://reader:right" + at, "show a", "lacks a permission"},
		{s.url + "/99", "unresolved", "bad database number"},
		{s.url, "show hash", "another program's"},
		{s.url, "run hash -- true", "another program's"},
	} {
		p := s.run(exitUnavailable, append([]string{"-url", c.url}, strings.Fields(c.line)...)...).wantError(c.want)
		if strings.Contains(p.stderr.String(), "unavailable") {
			t.Errorf("%s: %s", c.line, &p.stderr)
		}
	}
}

// Under the defaults a service's claim waits for the replicas, and so does run's lock.
func TestRunNeedsNoFlagToWaitForReplicas(t *testing.T) {
	s := newSite(t)
	replica := redistest.Start(t, "replicaof 127.0.0.1 "+s.server.Port())
	redistest.Await(t, "the replica is online", func() bool { return strings.Contains(s.server.Info("slave0"), "state=online") })
	must(t, replica.CatchUp(s.server))
	waited := s.behindProxy().Next("wait", redistest.Pass)
	s.run(0, "run", "job", "--", "true")
	redistest.Receive(t, waited)
}

func TestUnavailableRedis(t *testing.T) {
	s := newSite(t)
	proxy := s.behindProxy()
	proxy.Set(redistest.Always(redistest.Swallow))
	silent := s.start("run", "job", "--", "echo", "ran")
	s.url = "redis://" + s.server.Addr
	s.server.Kill()
	var refused []*process
	for _, line := range []string{"list", "show a", "unresolved", "check", "free -yes a", "forget -yes a", "resolve -yes -raw -body /dev/null a", "run a -- echo ran"} {
		refused = append(refused, s.start(strings.Fields(line)...))
	}
	for _, p := range append(refused, silent) {
		if p.wantExit(exitUnavailable).wantError("Redis is unavailable"); p.stdout.String() != "" {
			t.Errorf("%q printed %q", p.cmd.Args[1:], &p.stdout)
		}
	}
}

func TestGraceIsKept(t *testing.T) {
	s := newSite(t)
	s.run(exitUnavailable, "run", "-grace", "1h", "job", "--", "true").wantError("grace")
	s.run(exitUnavailable, "check", "-grace", "1h").wantError("grace")
	s.run(0, "list", "-grace", "1s") // which is under run's lease
	s.wantMode("job", core.ModeFree)
}

func TestRunWaitsOutAPause(t *testing.T) {
	s := newSite(t)
	s.run(0, "run", "job", "--", "true")
	must(t, errors.Join(s.server.Admin.Save(t.Context()).Err(), s.server.Restart()))
	s.run(0, "check").wantOutput("not all grant", "paused", "has restarted")
	s.run(0, "run", "-no-loss-guard", "job", "--", "true")

	asked := s.behindProxy().Next("acquire", redistest.Pass, redistest.Pass, redistest.Pass)
	p := s.start("run", "job", "--", "echo", "ran")
	p.until("it has asked three times", isClosed(asked))
	s.server.AgeMarkers(t, "lock:", time.Minute)
	p.wantExit(0).wantOutput("ran")
}

func TestRunGivesUpOnAServerThatGoesOnEvicting(t *testing.T) {
	s := newSite(t, "maxmemory-policy volatile-lru", "maxmemory 4mb")
	evict := func() { s.server.Admin.Set(context.Background(), rand.Text(), make([]byte, 1<<20), time.Hour) }
	for range 8 {
		evict()
	}
	s.behindProxy().Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "acquire") {
			evict()
		}
		return redistest.Pass
	})
	s.run(exitUnavailable, "run", "job", "--", "true").wantError("volatile-lru (give it room, or pass -no-loss-guard")
}
