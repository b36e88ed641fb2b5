package main

import (
	"encoding/json"
	"fmt"
	"os"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"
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

func brief(d time.Duration) string {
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
