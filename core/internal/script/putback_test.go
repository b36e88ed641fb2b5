package script_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/script"
	"github.com/redlatch/redlatch/internal/redistest"
)

// remembered spells "running 1 a" as a record, and "forgotten a" as a uuid. The letters are in the
// order of the attempts' uuids. A capital is that attempt's, resolved later.
func remembered(short string) (op, arg string) {
	words := strings.Fields(short)
	letter := words[len(words)-1]
	uuid := "019b5566-0000-7000-8000-00000000000" + strings.ToLower(letter)
	uuid = "019b556" + letter + uuid[8:]
	if letter != strings.ToLower(letter) {
		uuid = "019b5570" + uuid[8:]
	}
	if words[0] == "forgotten" {
		return "forgetAgain", uuid
	}
	return "putBack", fmt.Sprintf("1 %s %s abc %s\n", words[0], words[1], uuid)
}

func putBack(rdb *redis.Client, name keys.Set, op, arg string) *redis.Cmd {
	args := []string{op, arg, hour}
	if op == "putBack" {
		args = append(args, "")
	}
	return program.Run(bg, rdb, []string{name.Lock, name.Queue, name.Holders, name.Record(), name.Tombstone()}, args)
}

func TestWhatIsPutBackInEitherOrder(t *testing.T) {
	rdb := redistest.Start(t).Admin
	for i, c := range []struct{ one, other, want string }{
		{"running 1 a", "done 1 a", "done 1 a"},
		{"running 1 a", "failed 1 a", "failed 1 a"},
		{"running 1 a", "done 1 A", "done 1 A"},
		{"done 1 a", "done 1 A", "done 1 A"},
		{"done 1 a", "done 1 b", "done 1 b"},
		{"done 1 a", "running 2 b", "done 1 a"},
		{"done 1 a", "failed 2 b", "done 1 a"},
		{"failed 1 a", "running 2 b", "running 2 b"},
		{"running 1 a", "running 2 b", "running 2 b"},
		{"running 1 a", "failed 2 b", "failed 2 b"},
		{"failed 1 a", "failed 2 b", "failed 2 b"},

		// The numbers began anew, or a clock is off.
		{"failed 2 a", "failed 1 b", "failed 2 a"},
		{"failed 2 a", "running 1 b", "running 1 b"},
		{"running 1 a", "failed 1 b", "running 1 a"},
		{"running 2 a", "failed 1 b", "running 2 a"},

		{"forgotten a", "done 1 a", ""},
		{"forgotten a", "running 1 a", ""},
		{"forgotten A", "running 1 a", ""},
		{"forgotten b", "failed 1 a", ""},
		{"forgotten a", "failed 1 b", "failed 1 b"},
		{"forgotten a", "done 1 b", "done 1 b"},
		{"forgotten b", "done 1 a", "done 1 a"},
		{"forgotten b", "running 1 a", "running 1 a"},
	} {
		for j, order := range [][]string{{c.one, c.other}, {c.other, c.one}} {
			name, want := keys.Of("lock:", fmt.Sprint(i, j)), ""
			for _, short := range order {
				op, arg := remembered(short)
				if err, failed := repliesOf(t, putBack(rdb, name, op, arg), 1)[0].(error); failed {
					t.Fatal(err)
				}
			}
			if c.want != "" {
				_, want = remembered(c.want)
			}
			if got := rdb.Get(bg, name.Record()).Val(); strings.SplitAfter(got, "\n")[0] != want {
				t.Errorf("%q leaves %q, want %q", order, got, want)
			}
		}
	}
}

func TestTombstoneLastsAsLongAsItsLongestRecord(t *testing.T) {
	rdb, name := redistest.Start(t).Admin, keys.Of("lock:", "n")
	rdb.Set(bg, name.Tombstone(), theirs[:36]+" ", 9*time.Hour)
	op, uuid := remembered("forgotten a")
	putBack(rdb, name, op, uuid)
	if left := rdb.PTTL(bg, name.Tombstone()).Val().Round(time.Hour); left != 9*time.Hour || !strings.Contains(rdb.Get(bg, name.Tombstone()).Val(), uuid) {
		t.Errorf("the tombstone is %q for %v", rdb.Get(bg, name.Tombstone()).Val(), left)
	}
}

// The one that is there may be about to be taken back.
func TestRememberedMarkReplacesAnotherOfItsNumber(t *testing.T) {
	rdb, name := redistest.Start(t).Admin, keys.Of("lock:", "n")
	for _, short := range []string{"running 1 b", "running 1 a"} {
		op, mark := remembered(short)
		if putBack(rdb, name, op, mark); !strings.HasPrefix(rdb.Get(bg, name.Record()).Val(), mark) {
			t.Errorf("%s is not there", short)
		}
	}
	rdb.Set(bg, name.Record(), "2 of a later release", 0)
	op, result := remembered("done 1 a")
	if putBack(rdb, name, op, result); rdb.Get(bg, name.Record()).Val() == result {
		t.Error("a record that cannot be read was replaced")
	}
}

// A Locker that was cut off can put back the mark of an attempt that then never begins.
func TestWhatAMarkLeavesThatIsPutBackAndTakenBack(t *testing.T) {
	rdb := redistest.Start(t).Admin
	_, failure := remembered("failed 1 f")
	for i, c := range []struct{ there, unbegun, body, meanwhile, want string }{
		{there: "running 1 b", unbegun: "running 1 a", want: "running 1 b"},
		{there: "running 1 a", unbegun: "running 1 b", want: "running 1 a"},
		{there: "running 2 a", unbegun: "running 1 b", want: "running 2 a"},
		{there: "running 1 b", unbegun: "running 2 a", body: failure, want: "running 1 b"},
		{there: "running 1 a", unbegun: "running 2 b", body: failure, want: "running 1 a"},
		{there: "running 1 a", unbegun: "running 2 b", want: "running 1 a"},
		{there: "running 1 a", unbegun: "running 3 c", want: "running 3 c"}, // it stands for attempt 2
		{there: "running 1 a", unbegun: "running 1 b", meanwhile: "forgotten a"},
		{there: "running 1 a", unbegun: "running 1 b", meanwhile: "forgotten c", want: "running 1 a"},
	} {
		name, want := keys.Of("lock:", fmt.Sprint(i)), ""
		op, there := remembered(c.there)
		_, unbegun := remembered(c.unbegun)
		rdb.Set(bg, name.Record(), there, 9*time.Hour)
		putBack(rdb, name, op, unbegun+c.body)
		if c.meanwhile != "" {
			op, uuid := remembered(c.meanwhile)
			putBack(rdb, name, op, uuid)
		}
		program.Run(bg, rdb, []string{name.Lock, name.Queue, name.Holders, name.Record()}, []string{"unclaim", strings.Fields(unbegun)[4], hour, "channel", "0", hour})
		if c.want != "" {
			_, want = remembered(c.want)
		}
		got, life := rdb.Get(bg, name.Record()).Val(), rdb.PTTL(bg, name.Record()).Val().Round(time.Hour)
		if got != want || want != "" && life != 9*time.Hour {
			t.Errorf("%+v leaves %q for %v", c, got, life)
		}
	}
}

// A replica can be promoted while it has only the fingerprint of an attempt that waited.
func TestFailureBeatsARecordOfNoAttempt(t *testing.T) {
	rdb, name := redistest.Start(t).Admin, keys.Of("lock:", "n")
	rdb.Set(bg, name.Record(), "1 failed 1 abc 00000000-0000-0000-0000-000000000000\n", time.Hour)
	op, failure := remembered("failed 1 a")
	if putBack(rdb, name, op, failure); rdb.Get(bg, name.Record()).Val() != failure {
		t.Errorf("it leaves %q", rdb.Get(bg, name.Record()).Val())
	}
}

func TestRerunOfAForgottenAttemptCanBeTakenBack(t *testing.T) {
	rdb, name := redistest.Start(t).Admin, keys.Of("lock:", "n")
	for _, short := range []string{"running 1 a", "running 2 b", "forgotten a"} {
		op, arg := remembered(short)
		putBack(rdb, name, op, arg)
	}
	_, rerun := remembered("forgotten b")
	program.Run(bg, rdb, []string{name.Lock, name.Queue, name.Holders, name.Record()}, []string{"unclaim", rerun, hour, "channel", "0", hour})
	if got := rdb.Get(bg, name.Record()).Val(); !strings.HasPrefix(got, "1 failed 1 abc 00000000-") {
		t.Errorf("it leaves %q", got)
	}
}

func TestNothingIsPutBackThatCouldMakeRedisEvict(t *testing.T) {
	server, name := redistest.Start(t, "maxmemory-policy allkeys-lru"), keys.Of("lock:", "n")
	op, result := remembered("done 1 a")
	putBack(server.Admin, keys.Of("lock:", "warm-up"), op, result)
	used, _ := strconv.Atoi(server.Info("used_memory"))
	server.Admin.ConfigSet(bg, "maxmemory", strconv.Itoa(used+script.Spare/2))
	if reply := fmt.Sprint(repliesOf(t, putBack(server.Admin, name, op, result), 1)[0]); !strings.HasPrefix(reply, oom) {
		t.Errorf("got %s", reply)
	}
}
