//go:build unix

package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/examples/rpc/payv1"
	"github.com/redlatch/redlatch/grpclock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/rpclock"
)

// route guards a handler, and returns a function that posts to it as the user auth0|5f.
func (s *site) route(handler http.HandlerFunc, opts ...httplock.Option) func(key string) *httptest.ResponseRecorder {
	guarded := httplock.Idempotent(s.locker, "user:{header:X-User}", append([]httplock.Option{httplock.WithTTL(time.Hour)}, opts...)...)(handler)
	return func(key string) *httptest.ResponseRecorder {
		w, r := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/", nil)
		r.Header = http.Header{"X-User": {"auth0|5f"}, "Idempotency-Key": {key}}
		guarded.ServeHTTP(w, r)
		return w
	}
}

func failing(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }

func (s *site) wantAnswer(got *httptest.ResponseRecorder, status int, part string) {
	s.Helper()
	if got.Code != status || !strings.Contains(got.Body.String(), part) {
		s.Errorf("the route answered %d %s, want %d with %s", got.Code, got.Body, status, part)
	}
}

func TestResolveOfARouteIsReplayed(t *testing.T) {
	s := newSite(t)
	post := s.route(failing)
	for contentType, flags := range map[string][]string{"application/json": nil, "text/plain": {"-header", "content-type: text/plain"}} {
		post(contentType)
		keys := s.run(0, "unresolved").column()
		if len(keys) != 1 {
			t.Fatalf("unresolved lists %q", keys)
		}
		args := append([]string{"resolve", "-yes", "-status", "201", "-header", "Location: /receipts/17", "-body", s.file(`{"id":17}`)}, flags...)
		s.run(0, append(args, keys[0])...).wantOutput("Status 201", "Content-Type: "+contentType)

		retry := post(contentType)
		if s.wantAnswer(retry, 201, `{"id":17}`); retry.Header().Get("Location") != "/receipts/17" || retry.Header().Get("Content-Type") != contentType {
			t.Errorf("the retry got %v", retry.Header())
		}
	}
}

func TestPartsOfANameAreEscapedAndJoined(t *testing.T) {
	s := newSite(t)
	post := s.route(failing)
	post("k1")
	post("-k/2")
	s.hold(core.Name("order", "a b"))

	s.run(0, "show", "user", "auth0|5f", "k1").wantOutput("user:auth0%7C5f:k1  unknown")
	s.leaveUnknown(core.Name("user", "auth0|5f9", "k1")) // another user's
	if got := s.run(0, "unresolved", "user", "auth0|5f").column(); len(got) != 2 {
		t.Errorf("unresolved lists %q", got)
	}
	s.run(0, "resolve", "-yes", "-status", "201", "-body", s.file("paid"), "user", "auth0|5f", "k1")
	s.wantAnswer(post("k1"), 201, "paid")
	s.run(0, "forget", "-yes", "user", "auth0|5f", "-k/2")
	s.wantAnswer(post("-k/2"), http.StatusBadGateway, "")
	s.run(0, "free", "-yes", "order", "a b")
	s.wantMode("order:a%20b", core.ModeFree)
	s.run(exitUsage, "show", "user", "", "k1").wantError("empty")
	s.run(exitFailed, "show", "user:auth0|5f", "k1").wantError("separate arguments")
}

func TestFindingNothingSaysSoAndNamesThePrefix(t *testing.T) {
	s := newSite(t)
	s.route(failing)("k1")
	for _, command := range []string{"show", "free -yes", "forget -yes", "resolve -yes -raw -body " + os.DevNull} {
		p := s.run(exitFailed, append(strings.Fields(command), "user:auth0|5f:k1")...).wantError(`prefix "lock:"`).wantError("separate arguments")
		if p.stdout.String() != "" {
			t.Errorf("%s printed %s", command, &p.stdout)
		}
		s.run(exitFailed, append(strings.Fields(command), "-prefix", "shop:", "user", "auth0|5f", "k1")...).wantError(`user:auth0%7C5f:k1 under the prefix "shop:"`)
	}
	for _, command := range []string{"list", "unresolved"} {
		s.run(0, command, "-prefix", "shop:").wantError(`none under the prefix "shop:"`)
		s.run(0, command, "user:auth0|5f").wantError("starts with user:auth0|5f; a middleware escapes")
	}
}

func TestHandlerThatHangsIsNamedAndMaxHoldLetsItsKeyBeSettled(t *testing.T) {
	s := newSite(t)
	entered, release := make(chan struct{}, 2), make(chan struct{})
	hang := func(http.ResponseWriter, *http.Request) { entered <- struct{}{}; <-release }
	unbounded, bounded := s.route(hang), s.route(hang, httplock.WithMaxHold(50*time.Millisecond))
	var requests sync.WaitGroup
	defer requests.Wait()
	defer close(release)

	requests.Go(func() { unbounded("k1") })
	redistest.Receive(t, entered)
	host, err := os.Hostname()
	must(t, err)
	holder := fmt.Sprint(host, ":", os.Getpid())
	s.run(0, "show", "user", "auth0|5f", "k1").wantOutput("running", holder)
	s.run(exitHeld, "forget", "-yes", "user", "auth0|5f", "k1").wantError(holder)

	requests.Go(func() { bounded("k2") })
	redistest.Receive(t, entered)
	redistest.Await(t, "its hold has ended", func() bool { return strings.Contains(s.logs.String(), "WithMaxHold") })
	must(t, s.client.PExpire(t.Context(), "lock:once\x1fuser:auth0%7C5f:k2", time.Millisecond).Err()) // the rest of its lease
	redistest.Await(t, "it is unknown", func() bool { return bounded("k2").Code != http.StatusConflict })
	s.wantAnswer(bounded("k2"), http.StatusInternalServerError, "outcome_unknown")
	s.run(0, "resolve", "-yes", "-status", "201", "-body", s.file("paid"), "user", "auth0|5f", "k2")
	s.wantAnswer(bounded("k2"), 201, "paid")
}

func TestShowOfADoneKeyHasItsStatusSizeAndExpiry(t *testing.T) {
	s := newSite(t)
	s.route(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusPaymentRequired)
		_, _ = w.Write(make([]byte, 70_000))
	}, httplock.WithRetention(150*time.Minute))("k1")
	table := s.run(0, "show", "user", "auth0|5f", "k1").stdout.String()
	if !regexp.MustCompile(`^KEY +STATE +ATTEMPT +AGE +EXPIRES +STATUS +SIZE +HOLDER\n\S+ +done +1 +\S+ +2h[23]\S+ +402 +70000 +-\n$`).MatchString(table) {
		t.Errorf("the table is\n%s", table)
	}
	s.run(0, "show", "-json", "user", "auth0|5f", "k1").
		wantJSON(`{"key":"user:auth0%7C5f:k1","state":"done","attempt":1,"age_ms":0,"time_ms":0,"expires_ms":0,"status":402,"size":70000}`)
}

// With WithRerun the key would run if it were unknown or gone for a moment.
func TestMistakenResolveIsCorrectedWhileTheKeyCannotRun(t *testing.T) {
	s := newSite(t)
	s.route(failing)("k1")
	post := s.route(func(http.ResponseWriter, *http.Request) { t.Error("the key ran") }, httplock.WithRerun())
	resolve := func(status int, flags ...string) *process {
		return s.run(status, append(append([]string{"resolve", "-yes"}, flags...), "user", "auth0|5f", "k1")...)
	}
	resolve(0, "-raw", "-body", s.file("receipt"))
	s.wantAnswer(post("k1"), http.StatusInternalServerError, "record_unreadable")
	if logs := s.logs.String(); !regexp.MustCompile(`cannot be read.*user:auth0%7C5f:k1.*resolve -force`).MatchString(logs) {
		t.Errorf("the log does not lead to the key:\n%s", logs)
	}
	resolve(exitFailed, "-status", "201", "-body", s.file("16")).wantError("-force")

	s.behindProxy().Set(func([]byte) redistest.Fault { // a retry comes before each of the command's steps
		post("k1")
		return redistest.Pass
	})
	resolve(0, "-force", "-status", "201", "-body", s.file("16")).wantOutput("done (resolved)")
	resolve(0, "-force", "-status", "201", "-body", s.file("17"))
	s.wantAnswer(post("k1"), 201, "17")

	_, err := s.once("own", "its own")
	must(t, err)
	s.run(exitFailed, "resolve", "-yes", "-force", "-raw", "-body", os.DevNull, "own").wantError("not unknown, but done")
}

func TestKeyOfAnRPCIsListedShownAndResolved(t *testing.T) {
	s := newSite(t)
	const charge = payv1.Payments_Charge_FullMethodName
	intercept := grpclock.Idempotent(s.locker, []string{charge}, "pay:{field:account}", rpclock.WithTTL(time.Hour))
	call := func() string {
		response, err := intercept(t.Context(), &payv1.ChargeRequest{RequestId: "k1", Account: "ann"}, &grpc.UnaryServerInfo{FullMethod: charge},
			func(context.Context, any) (any, error) { return nil, errors.New("the provider timed out") })
		receipt, _ := response.(*payv1.Receipt)
		return fmt.Sprint(receipt.GetNumber(), " ", status.Code(err), " ", status.Convert(err).Message())
	}
	call()
	s.run(0, "unresolved", "-json").wantJSON(`{"key":"pay:ann:k1","state":"unknown","attempt":1,"age_ms":0,"time_ms":0,"expires_ms":0}`)

	wire, err := proto.Marshal(&payv1.Receipt{Number: 17})
	must(t, err)
	for _, c := range []struct{ flag, value, body, shown, want string }{
		{"-code", "FailedPrecondition", "declined\n", "FAILED_PRECONDITION", "0 FailedPrecondition declined"},
		{"-code", "not_found", "", "NOT_FOUND", "0 NotFound "},
		{"-message", "pay.v1.Receipt", string(wire), "OK", "17 OK "},
	} {
		s.run(0, "resolve", "-yes", "-force", c.flag, c.value, "-body", s.file(c.body), "pay", "ann", "k1")
		s.run(0, "show", "-json", "pay:ann:k1").wantOutput(`"code":"`+c.shown+`"`, `"resolved":true`)
		if got := call(); got != c.want {
			t.Errorf("the retry got %q, want %q", got, c.want)
		}
	}
}

func (s *site) forgetList(status int, list string) *process {
	s.Helper()
	p := s.prepare("forget", "-yes", "-")
	p.cmd.Stdin = strings.NewReader(list)
	return p.start().wantExit(status)
}

func TestListOfTenThousandIsForgottenButForWhatHasChanged(t *testing.T) {
	s := newSite(t)
	var callers sync.WaitGroup
	for caller := range 50 {
		callers.Go(func() {
			for i := range 200 {
				_, _ = s.once(fmt.Sprint("k", caller*200+i), "")
			}
		})
	}
	callers.Wait()
	list := s.run(0, "unresolved", "-json").stdout.String()

	must(t, errors.Join(s.locker.Resolve(t.Context(), "k1", 1, nil), s.locker.Forget(t.Context(), "k2"), s.locker.Forget(t.Context(), "k3")))
	s.leaveUnknown("k2") // attempt 1 again
	s.leaveUnknown("new")
	s.forgetList(0, list).wantOutput("Left alone: k1,", "Left alone: k2,", "Left alone: k3,", "Forgot 9997 of 10000.")
	s.wantState("k1", core.RecordDone)
	if got := s.run(0, "unresolved").column(); fmt.Sprint(got) != "[k2 new]" {
		t.Errorf("unresolved lists %q", got)
	}
	if got, err := s.once("k9999", "first"); got != "first" {
		t.Errorf("the retry got %q, %v", got, err)
	}
	first, _, _ := strings.Cut(list, "\n")
	s.forgetList(exitFailed, first).wantError(`prefix "lock:"`)
	s.prepare("-url", s.url).calledBy(`"$@" unresolved -json | "$@" forget -yes -`).start().wantExit(0).wantOutput("Forgot 2 of 2.")
}

func TestListWithABadLineChangesNothing(t *testing.T) {
	s := newSite(t)
	s.leaveUnknown("k")
	good := s.run(0, "unresolved", "-json").stdout.String()
	for _, bad := range []string{
		s.run(0, "unresolved").stdout.String(), good[:20], "k\n", `{"key":"k","state":"unknown","attempt":1}`,
		strings.Replace(good, "unknown", "done", 1), strings.Replace(good, `"k"`, `""`, 1),
	} {
		s.forgetList(exitUsage, good+bad).wantError("line 2")
	}
	s.wantState("k", core.RecordUnknown)
	s.forgetList(exitFailed, "").wantError("empty") // as after a scan that has failed

	s.behindProxy().Set(func(request []byte) redistest.Fault {
		if redistest.Carries(request, "forget") {
			return redistest.Reset
		}
		return redistest.Pass
	})
	s.forgetList(exitUnavailable, good).wantOutput("Forgot 0 of 1.")
}

func TestKeysInAPauseAreLeftForLater(t *testing.T) {
	s := newSite(t)
	s.leaveUnknown("k")
	list := s.run(0, "unresolved", "-json").stdout.String()
	must(t, errors.Join(s.locker.Close(), s.server.Admin.Save(t.Context()).Err(), s.server.Restart()))
	s.forgetList(exitUnavailable, list).wantError("paused")
	for _, line := range []string{"unresolved", "forget -yes k", "resolve -yes -raw -body /dev/null k"} {
		s.run(exitUnavailable, strings.Fields(line)...).wantError("paused")
	}
	s.server.AgeMarkers(t, "lock:", time.Minute)
	s.forgetList(0, list).wantOutput("Forgot 1 of 1.")
}
