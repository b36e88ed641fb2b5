package memory

import (
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

const limit = 32 << 20

func entry(key, value string, life time.Duration) Entry {
	return Entry{Key: key, Value: value, Seen: time.Now(), Expires: time.Now().Add(life)}
}

func (m *Memory) fill(keys, size int) {
	value := strings.Repeat("x", size)
	for i := range keys {
		m.Put(entry("lock:once\x1fuser:7:"+strconv.Itoa(i), strings.Clone(value), time.Hour), nil)
	}
}

func TestAMillionKeysLeaveTheLatestWithinTheLimit(t *testing.T) {
	m := Memory{Limit: limit}
	m.fill(1_000_000, 120)
	keys, bytes := m.Keys(), 0
	for _, key := range keys {
		e, _ := m.Get(key)
		bytes += e.size()
	}
	if bytes != m.bytes || bytes > limit || bytes < limit-1000 || len(m.byKey) != len(keys) {
		t.Errorf("%d keys take %d bytes, and count for %d", len(keys), bytes, m.bytes)
	}
	if last := fmt.Sprint(":", 1_000_000-len(keys)); !strings.HasSuffix(keys[0], ":999999") || !strings.HasSuffix(keys[len(keys)-1], last) {
		t.Errorf("it has %q to %q", keys[0], keys[len(keys)-1])
	}
}

func TestPutReplacesOrKeeps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := Memory{Limit: limit}
		keep := func(Entry) bool { return true }
		want := func(value string, keys ...string) {
			t.Helper()
			if e, _ := m.Get("a"); e.Value != value || !slices.Equal(m.Keys(), keys) {
				t.Errorf("a is %q among %q, want %q among %q", e.Value, m.Keys(), value, keys)
			}
		}
		m.Put(entry("a", "first", time.Minute), keep)
		m.Put(entry("b", "", time.Hour), nil)
		want("first", "b", "a")
		m.Put(entry("a", "second", time.Hour), keep)
		want("first", "a", "b")
		time.Sleep(time.Minute)
		want("", "a", "b")
		m.Put(entry("a", "third", time.Minute), keep)
		want("third", "a", "b")
		m.DropIf("a", func(e Entry) bool { return e.Value == "first" })
		want("third", "a", "b")
		m.DropIf("a", keep)
		want("", "b")

		if seen, found := m.Oldest(); !found || time.Since(seen) != time.Minute {
			t.Errorf("the oldest was seen at %v", seen)
		}
		time.Sleep(time.Hour)
		if _, found := m.Oldest(); found || m.bytes != 0 {
			t.Errorf("%d bytes are left", m.bytes)
		}
	})
}

// BenchmarkHeap gives the live heap of a Memory that has seen a million keys, as a share of its limit.
func BenchmarkHeap(b *testing.B) {
	live := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapAlloc)
	}
	for _, size := range []int{120, 1025, 32<<10 + 1} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			for b.Loop() {
				before, m := live(), &Memory{Limit: limit}
				m.fill(1_000_000, size)
				b.ReportMetric((live()-before)/limit, "heap/limit")
				runtime.KeepAlive(m)
			}
		})
	}
}
