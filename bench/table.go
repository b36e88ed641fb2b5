package main

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"strings"
)

// entry is a row of a table, and how to take one measurement of its columns.
type entry struct {
	name    string
	measure func() ([]float64, error)
}

// findings holds, for each row, the columns of each round.
type findings map[string][][]float64

// median is that of one column of a row.
func (f findings) median(row string, column int) float64 {
	var values []float64
	for _, round := range f[row] {
		values = append(values, round[column])
	}
	return quantile(values, 0.5)
}

// ratio is the median, over the rounds, of one row's first column by another's.
func (f findings) ratio(a, b string) float64 {
	var ratios []float64
	for round := range f[a] {
		ratios = append(ratios, f[a][round][0]/f[b][round][0])
	}
	return quantile(ratios, 0.5)
}

// compare measures the entries in turn, round after round, so that a change in
// the machine's load hits all of them. It prints the medians, and the first row's
// first column as a multiple of each row's.
func (r *run) compare(title string, columns []string, rounds int, entries []entry) (findings, error) {
	found := findings{}
	for round := range rounds {
		for turn := range entries {
			i := (round + turn) % len(entries)
			if err := r.redis.Admin.FlushAll(context.Background()).Err(); err != nil {
				return nil, err
			}
			runtime.GC()
			values, err := entries[i].measure()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", entries[i].name, err)
			}
			found[entries[i].name] = append(found[entries[i].name], values)
		}
	}

	fmt.Printf("\n| %s | %s | first row ÷ this |\n|---%s|\n", title, strings.Join(columns, " | "), strings.Repeat("|--:", len(columns)+1))
	for _, e := range entries {
		fmt.Print("| ", e.name)
		for column := range columns {
			fmt.Print(" | ", figure(found.median(e.name, column)))
		}
		fmt.Printf(" | %.2f |\n", found.ratio(entries[0].name, e.name))
	}
	return found, nil
}

func quantile(values []float64, q float64) float64 {
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

func figure(value float64) string {
	if value >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

type target struct {
	what       string
	got, bound float64
	atMost     bool
}

func (r *run) atLeast(bound float64, what string, got float64) {
	r.targets = append(r.targets, target{what, got, bound, false})
}

func (r *run) atMost(bound float64, what string, got float64) {
	r.targets = append(r.targets, target{what, got, bound, true})
}

func (r *run) printTargets() {
	fmt.Print("\n| Target | Bound | Measured | |\n|---|--:|--:|---|\n")
	for _, t := range r.targets {
		sign, met, verdict := "≥", t.got >= t.bound, "MISSED"
		if t.atMost {
			sign, met = "≤", t.got <= t.bound
		}
		if met {
			verdict = "met"
		}
		fmt.Printf("| %s | %s %s | %s | %s |\n", t.what, sign, figure(t.bound), figure(t.got), verdict)
	}
}
