package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/redlatch/redlatch/core"
)

// escape writes what a terminal would act on or hide, and bytes that are not UTF-8, as Go does.
func escape(text string) string {
	var out strings.Builder
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if quoted := strconv.Quote(text[:size]); r == '"' || r == '\\' {
			out.WriteRune(r)
		} else {
			out.WriteString(quoted[1 : len(quoted)-1])
		}
		text = text[size:]
	}
	return out.String()
}

// word shows text from Redis as it is if that is unambiguous, and otherwise in quotes with escapes.
func word(text string) string {
	quoted := strconv.Quote(text)
	if text == "" || strings.Contains(text, " ") || quoted[1:len(quoted)-1] != text {
		return quoted
	}
	return text
}

// excerpt is word for text of any length.
func excerpt(text string, limit int) string {
	if len(text) > limit {
		return strconv.Quote(text[:limit]) + "..."
	}
	return word(text)
}

func briefMS(ms int64) string {
	d := time.Duration(ms) * time.Millisecond
	if d < time.Minute {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

// printTable aligns cells that are safe to print.
func printTable(rows [][]string) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		if _, err := fmt.Fprintln(w, strings.Join(row, "\t")); err != nil {
			return err
		}
	}
	return w.Flush()
}

// An item is a line of JSON, or some rows of a table.
type item interface {
	columns() []string
	rows() [][]string
}

func printItems[T item](asJSON bool, items ...T) error {
	if !asJSON {
		var zero T
		table := [][]string{zero.columns()}
		for _, it := range items {
			table = append(table, it.rows()...)
		}
		return printTable(table)
	}
	for _, it := range items {
		line, err := json.Marshal(it)
		if err != nil {
			return err
		}
		if _, err := fmt.Println(escapeJSON(string(line))); err != nil {
			return err
		}
	}
	return nil
}

// escapeJSON escapes what encoding/json lets through to a terminal, such as C1 controls.
func escapeJSON(line string) string {
	var out strings.Builder
	for _, r := range line {
		if strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	return out.String()
}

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
	Key       string           `json:"key"`
	State     core.RecordState `json:"state"`
	Attempt   int              `json:"attempt"`
	AgeMS     int64            `json:"age_ms"`
	TimeMS    int64            `json:"time_ms,omitempty"`
	ExpiresMS int64            `json:"expires_ms,omitempty"`
}

func newRecordItem(r core.Record) recordItem {
	it := recordItem{Key: r.Key, State: r.State, Attempt: r.Attempt, AgeMS: r.Age.Milliseconds(), ExpiresMS: r.Life.Milliseconds()}
	if r.Attempt > 0 {
		it.TimeMS = r.Time.UnixMilli()
	}
	return it
}

func (recordItem) columns() []string { return []string{"KEY", "STATE", "ATTEMPT", "AGE", "EXPIRES"} }

func (it recordItem) rows() [][]string {
	attempt, age, expires := "-", "-", "-"
	if it.Attempt > 0 {
		attempt, age = strconv.Itoa(it.Attempt), briefMS(it.AgeMS)
	}
	if it.ExpiresMS > 0 {
		expires = briefMS(it.ExpiresMS)
	}
	return [][]string{{word(it.Key), string(it.State), attempt, age, expires}}
}

// A detailItem is a record with its holder, if it is running, or its answer, if it is done.
type detailItem struct {
	recordItem
	Owner    string `json:"owner,omitempty"`
	Status   int    `json:"status,omitempty"` // a route's
	Code     string `json:"code,omitempty"`   // a method's
	Size     *int   `json:"size,omitempty"`
	Resolved bool   `json:"resolved,omitempty"`
}

func (it detailItem) columns() []string {
	return append(it.recordItem.columns(), "STATUS", "SIZE", "HOLDER")
}

func (it detailItem) rows() [][]string {
	row, status, size, holder := it.recordItem.rows()[0], cmp.Or(it.Code, "-"), "-", "-"
	if it.Resolved {
		row[1] += " (resolved)"
	}
	if it.Status != 0 {
		status = strconv.Itoa(it.Status)
	}
	if it.Size != nil {
		size = strconv.Itoa(*it.Size)
	}
	if it.Owner != "" {
		holder = word(it.Owner)
	}
	return [][]string{append(row, status, size, holder)}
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
