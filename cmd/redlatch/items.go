package main

import (
	"strconv"
	"time"

	"github.com/redlatch/redlatch/core"
)

// Scripts read the JSON of these types: members may be added, and none may change.

type lockItem struct {
	Name    string       `json:"name"`
	Mode    core.Mode    `json:"mode"`
	Limit   int          `json:"limit,omitempty"`
	Waiters int          `json:"waiters"`
	Holders []holderItem `json:"holders"`
}

type holderItem struct {
	Token    string `json:"token"`
	Owner    string `json:"owner"`
	AgeMS    int64  `json:"age_ms"`
	LeaseMS  int64  `json:"lease_ms"`
	Foreign  bool   `json:"foreign"`
	Released bool   `json:"released"`
}

func newLockItem(info core.Info) lockItem {
	it := lockItem{info.Name, info.Mode, info.Limit, info.Waiters, []holderItem{}}
	for _, h := range info.Holders {
		it.Holders = append(it.Holders, holderItem{h.Token, h.Owner, h.Age.Milliseconds(), h.Lease.Milliseconds(), h.Foreign, h.Released})
	}
	return it
}

func (lockItem) columns() []string {
	return []string{"NAME", "MODE", "WAITERS", "AGE", "LEASE", "HOLDER"}
}

// rows has one for each holder, or one for a name without any.
func (it lockItem) rows() (rows [][]string) {
	mode := string(it.Mode)
	if it.Mode == core.ModeLimited {
		mode += ":" + strconv.Itoa(it.Limit)
	}
	name, waiters := word(it.Name), strconv.Itoa(it.Waiters)
	for _, h := range it.Holders {
		age, lease, holder := briefMS(h.AgeMS), briefMS(h.LeaseMS), word(h.Owner)
		switch {
		case h.Foreign:
			age, holder = "-", excerpt(h.Token, 40)+" (another library)"
		case h.Released:
			holder += " (minimum hold)"
		}
		if h.LeaseMS < 0 {
			lease = "forever"
		}
		rows = append(rows, []string{name, mode, waiters, age, lease, holder})
	}
	if rows == nil {
		return [][]string{{name, mode, waiters, "-", "-", "-"}}
	}
	return rows
}

type recordItem struct {
	Key     string           `json:"key"`
	State   core.RecordState `json:"state"`
	Attempt int              `json:"attempt"`
	AgeMS   int64            `json:"age_ms"`
}

func newRecordItem(r core.Record) recordItem {
	return recordItem{r.Key, r.State, r.Attempt, r.Age.Milliseconds()}
}

func (recordItem) columns() []string { return []string{"KEY", "STATE", "ATTEMPT", "AGE"} }

func (it recordItem) rows() [][]string {
	if it.Attempt == 0 {
		return [][]string{{word(it.Key), string(it.State), "-", "-"}}
	}
	return [][]string{{word(it.Key), string(it.State), strconv.Itoa(it.Attempt), briefMS(it.AgeMS)}}
}

// A finding is a line of check's report.
type finding struct {
	Level   string `json:"level"`
	Code    string `json:"code"`
	Message string `json:"message"`
}

func (finding) columns() []string { return []string{"LEVEL", "CODE", "MESSAGE"} }

func (f finding) rows() [][]string {
	return [][]string{{f.Level, f.Code, escape(inOurWords.Replace(f.Message))}}
}

func briefMS(ms int64) string { return brief(time.Duration(ms) * time.Millisecond) }
