//go:build unix

package main

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

func (s *site) file(content string) string {
	path := filepath.Join(s.TempDir(), "file")
	must(s, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestWithoutATerminalNothingChangesWithoutYes(t *testing.T) {
	s := newSite(t)
	s.hold("a", core.WithOwner("web-1"))
	s.leaveUnknown("a")
	for shown, args := range map[string][]string{
		"web-1":            {"free", "a"},
		"drops the record": {"forget", "a"},
		"7 bytes: receipt": {"resolve", "-raw", "-body", s.file("receipt"), "a"},
	} {
		p := s.prepare(args...)
		p.cmd.Stdin = strings.NewReader("y\n")
		p.start().wantExit(exitUsage).wantOutput(shown).wantError("needs -yes")
	}
	s.wantMode("a", core.ModeExclusive)
	s.wantState("a", core.RecordUnknown)
}

func TestFreeEndsEveryKindOfHold(t *testing.T) {
	s := newSite(t)
	long := core.WithMinHold(time.Hour)
	s.hold("plain")
	s.hold("minimum", long)
	must(t, s.hold("released", long).Unlock(t.Context()))
	s.hold("readers", core.WithShared())
	s.hold("readers", core.WithShared(), long)
	must(t, s.hold("readers", core.WithShared(), long).Unlock(t.Context()))
	must(t, s.client.Set(t.Context(), "lock:foreign", "\x00x", 0).Err())

	for _, name := range []string{"plain", "minimum", "released", "readers", "foreign"} {
		s.run(0, "free", "-yes", name).wantOutput(name, "Freed.")
		s.hold(name)
	}
	s.run(exitFailed, "free", "-yes", "nobody").wantError("nobody holds")
}

func TestFreeHandsTheLockToAWaiterAndLeavesItThere(t *testing.T) {
	s := newSite(t)
	s.hold("job", core.WithMinHold(time.Hour))
	waiter := s.start("run", "-wait", "1h", "job", "--", "sh", "-c", "echo granted; read x")
	waiter.until("it waits", func() bool { return s.inspect("job").Waiters == 1 })
	s.run(0, "free", "-yes", "job")
	waiter.await("granted").send("\n").wantExit(0)
}

func TestForget(t *testing.T) {
	s := newSite(t)
	s.leaveUnknown("k")
	s.run(0, "forget", "-yes", "k").wantOutput("unknown", "Forgotten.")
	if got, err := s.once("k", "first"); got != "first" {
		t.Errorf("the retry got %q, %v", got, err)
	}
	s.run(exitFailed, "forget", "-yes", "k").wantError("-force")
	s.wantState("k", core.RecordDone)
	s.run(0, "forget", "-yes", "-force", "k").wantOutput("drops a stored response")
	s.run(exitFailed, "forget", "-yes", "k").wantError("no record")

	s.leaveUnknown("k")
	must(t, s.client.Set(t.Context(), s.client.Keys(t.Context(), "*r").Val()[0], "corrupt", time.Hour).Err())
	s.run(0, "show", "k").wantOutput("unreadable")
	s.run(0, "forget", "-yes", "-force", "k").wantOutput("unreadable")
	_, err := s.locker.InspectOnce(t.Context(), "k")
	wantErr(t, err, core.ErrNotHeld)
}

func TestForgetSparesAResultThatComesAtTheLastMoment(t *testing.T) {
	s := newSite(t)
	s.leaveUnknown("k")
	var rival sync.Once
	s.behindProxy().Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "forget") {
			rival.Do(func() { _ = s.locker.Resolve(t.Context(), "k", 1, []byte("receipt")) })
		}
		return redistest.Pass
	})
	s.run(exitFailed, "forget", "-yes", "k").wantError("nothing was changed")
	s.wantState("k", core.RecordDone)
}

func TestRunningKeyIsLeftAlone(t *testing.T) {
	s := newSite(t)
	_, _, err := s.locker.Once(t.Context(), "k", nil, func(context.Context) ([]byte, error) {
		s.run(exitHeld, "forget", "-yes", "k").wantError("a request has the key")
		s.run(exitHeld, "resolve", "-yes", "-raw", "-body", os.DevNull, "k").wantError("a request has the key")
		return []byte("its own"), nil
	}, anHour, core.WithOwner(""))
	must(t, err)
	s.run(exitFailed, "resolve", "-yes", "-raw", "-body", os.DevNull, "k").wantError("not unknown, but done")
	if got, err := s.once("k", "again"); got != "its own" {
		t.Errorf("the retry got %q, %v", got, err)
	}
}

func TestResolveRaw(t *testing.T) {
	s := newSite(t)
	s.leaveUnknown("k")
	const result = "{\x00\xff\x1b\n"
	p := s.prepare("resolve", "-yes", "-raw", "-body", "-", "k")
	p.cmd.Stdin = strings.NewReader(result)
	p.start().wantExit(0).wantOutput(`5 bytes: "{\x00\xff\x1b\n"`, "Resolved.")
	if got, err := s.once("k", "again"); got != result {
		t.Errorf("the retry got %q, %v", got, err)
	}
}
