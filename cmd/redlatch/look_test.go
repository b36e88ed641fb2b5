//go:build unix

package main

import (
	"encoding/json"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/internal/redistest"
)

var number = regexp.MustCompile(`_ms":\d+`)

// wantJSON compares the output whole, but for times.
func (p *process) wantJSON(lines ...string) {
	p.Helper()
	if got, want := number.ReplaceAllString(p.stdout.String(), `_ms":0`), strings.Join(append(lines, ""), "\n"); got != want {
		p.Errorf("%q printed\n%swant\n%s", p.cmd.Args[1:], got, want)
	}
}

func TestListAndShow(t *testing.T) {
	s := newSite(t)
	lock := s.hold("order:42", core.WithOwner("web-1"))
	s.hold("doc:1", core.WithShared(), core.WithOwner("a"))
	s.hold("doc:1", core.WithShared(), core.WithOwner("b"))
	s.hold("reports", core.WithLimit(3), core.WithOwner("c"))
	must(t, s.hold("cron", core.WithMinHold(time.Hour), core.WithOwner("d")).Unlock(t.Context()))
	must(t, s.client.Set(t.Context(), "lock:old", strings.Repeat("x", 1000), 0).Err())

	table := s.run(0, "list").stdout.String()
	lines := slices.Collect(strings.Lines(table))
	want := []string{
		`NAME +MODE +WAITERS +AGE +LEASE +HOLDER`,
		`cron +exclusive +0 +\S+ +(59m|1h)\S+ +d \(minimum hold\)`,
		`doc:1 +shared +0 +\S+ +\S+ +[ab]`,
		`doc:1 +shared +0 +\S+ +\S+ +[ab]`,
		`old +exclusive +0 +- +forever +"x{40}"\.\.\. \(another library\)`,
		`order:42 +exclusive +0 +\S+ +(59m|1h)\S+ +web-1`,
		`reports +limited:3 +0 +\S+ +\S+ +c`,
	}
	if !regexp.MustCompile(`^` + strings.Join(want, `\n`) + `\n$`).MatchString(table) {
		t.Fatalf("the table is\n%s", table)
	}
	for _, line := range lines {
		if at := strings.Index(lines[0], "HOLDER"); line[at-1] != ' ' || line[at] == ' ' {
			t.Errorf("the table is not aligned:\n%s", table)
		}
	}

	held := `{"name":"order:42","mode":"exclusive","waiters":0,"holders":[{"token":"` + lock.Token() +
		`","owner":"web-1","age_ms":0,"lease_ms":0,"foreign":false,"released":false}]}`
	s.run(0, "list", "-json", "order:").wantJSON(held)
	s.run(0, "show", "-json", "order:42").wantJSON(held)
	s.run(exitFailed, "show", "-json", "order:43").wantJSON(`{"name":"order:43","mode":"free","waiters":0,"holders":[]}`)
	s.run(0, "list", "-json", "o*").wantJSON()
}

func TestUnresolvedAndShowOfAKey(t *testing.T) {
	s := newSite(t)
	s.leaveUnknown("pay:2")
	s.leaveUnknown("pay:1")
	s.leaveUnknown("refund:1")
	_, err := s.once("pay:3", "receipt")
	must(t, err)

	if got := s.run(0, "unresolved").wantOutput("KEY", "unknown").column(); !slices.Equal(got, []string{"pay:1", "pay:2", "refund:1"}) {
		t.Errorf("unresolved lists %q", got)
	}
	s.run(0, "unresolved", "-json", "refund:").wantJSON(`{"key":"refund:1","state":"unknown","attempt":1,"age_ms":0,"time_ms":0,"expires_ms":0}`)
	s.run(0, "show", "-json", "pay:3").wantJSON(`{"key":"pay:3","state":"done","attempt":1,"age_ms":0,"time_ms":0,"expires_ms":0,"size":7}`)
	s.hold("pay:3")
	s.run(0, "show", "pay:3").wantOutput("exclusive", "done")
}

func TestTextFromRedisIsEscaped(t *testing.T) {
	s := newSite(t)
	const name, token = "a b\u009b2J\u202e\"é\U000e0001", "\x1b]0;x\a\n\t\x7f"
	must(t, s.client.Set(t.Context(), "lock:"+name, token, 0).Err())
	s.hold("bytes\x9b\xff", core.WithOwner("\u009b\xff"))
	s.leaveUnknown(name)

	s.run(0, "list").wantOutput(strconv.Quote(name), strconv.Quote(token), `"bytes\x9b\xff"`)
	var got lockItem
	must(t, json.Unmarshal([]byte(s.run(0, "list", "-json", "a").stdout.String()), &got))
	if got.Name != name || got.Holders[0].Token != token {
		t.Errorf("the JSON gives %+v", got)
	}
	for _, args := range [][]string{
		{"list"}, {"list", "-json"}, {"unresolved"}, {"unresolved", "-json"}, {"show", name}, {"show", "-json", name},
		{"free", "-yes", name}, {"forget", "-yes", name},
	} {
		output := strings.ReplaceAll(s.run(0, args...).stdout.String(), "\n", "")
		if strings.ToValidUTF8(output, "") != output || strings.ContainsFunc(output, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("%q printed %q", args, output)
		}
	}
}

func TestScanThatBreaksOffSaysSo(t *testing.T) {
	s := newSite(t)
	s.fill(3000)
	var pages atomic.Int64
	s.behindProxy().Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "scan") && pages.Add(1) > 1 {
			return redistest.Swallow
		}
		return redistest.Pass
	})
	p := s.run(exitUnavailable, "list").wantError("incomplete")
	if found := len(p.column()); found == 0 || found >= 3000 {
		p.allowForAStall()
		t.Errorf("it lists %d", found)
	}
}

// fill writes n locks of another library.
func (s *site) fill(n int) {
	must(s, s.client.Eval(s.Context(), `for i = 1, ARGV[1] do redis.call('SET', 'lock:' .. i, 'x') end return 1`, nil, n).Err())
}

func TestCheck(t *testing.T) {
	s := newSite(t, "maxmemory 100mb", "maxmemory-policy allkeys-lru")
	s.run(0, "check").wantOutput("ok       ready", "warning  eviction", "noeviction", "warning  no_persistence")
	s.run(0, "check", "-json").wantOutput(`{"level":"ok","code":"ready",`, `{"level":"warning","code":"eviction","message":"`)
	if p := s.run(exitUnavailable, "check", "-replicas", "1").wantOutput("too_few_replicas"); strings.Contains(p.stdout.String(), "ready") {
		t.Errorf("it printed\n%s", &p.stdout)
	}
}
