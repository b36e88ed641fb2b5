package main

import (
	"fmt"
	"math"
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
	for round := range min(len(f[a]), len(f[b])) {
		ratios = append(ratios, f[a][round][0]/f[b][round][0])
	}
	return quantile(ratios, 0.5)
}

// entered leaves out the contestants that were not asked for.
func (r *run) entered(entries []entry) []entry {
	return slices.DeleteFunc(entries, func(e entry) bool { return !r.contestants.MatchString(e.name) })
}

// compare is tabulate with one more column: the first row's first column as a
// multiple of each row's.
func (r *run) compare(title string, columns []string, rounds int, entries []entry) (findings, error) {
	found, err := r.interleave(rounds, entries)
	if err == nil {
		printTable(title, append(slices.Clip(columns), "first row ÷ this"), entries, func(row string) []string {
			return append(found.medians(row), fmt.Sprintf("%.2f", found.ratio(entries[0].name, row)))
		})
	}
	return found, err
}

// tabulate measures the entries and prints the medians.
func (r *run) tabulate(title string, columns []string, rounds int, entries []entry) (findings, error) {
	found, err := r.interleave(rounds, entries)
	if err == nil {
		printTable(title, columns, entries, found.medians)
	}
	return found, err
}

// interleave measures the entries in turn, round after round, so that a change in
// the machine's load hits all of them.
func (r *run) interleave(rounds int, entries []entry) (findings, error) {
	found := findings{}
	for round := range rounds {
		for turn := range entries {
			i := (round + turn) % len(entries)
			runtime.GC()
			values, err := entries[i].measure()
			if err != nil {
				return nil, fmt.Errorf("%s: %w", entries[i].name, err)
			}
			found[entries[i].name] = append(found[entries[i].name], values)
		}
	}
	return found, nil
}

func (f findings) medians(row string) (cells []string) {
	for column := range f[row][0] {
		cells = append(cells, figure(f.median(row, column)))
	}
	return cells
}

func printTable(title string, columns []string, entries []entry, cells func(row string) []string) {
	fmt.Printf("\n| %s | %s |\n|---%s|\n", title, strings.Join(columns, " | "), strings.Repeat("|--:", len(columns)))
	for _, e := range entries {
		fmt.Printf("| %s | %s |\n", e.name, strings.Join(cells(e.name), " | "))
	}
}

// quantile is NaN if there are no values, and so is all that is derived from it.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	slices.Sort(values)
	return values[int(q*float64(len(values)))]
}

func figure(value float64) string {
	if math.IsInf(value, 1) {
		return "∞"
	}
	if value >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}
