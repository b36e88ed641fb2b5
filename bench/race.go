package main

import (
	"errors"
	"fmt"
	"log"
	"math"
	"slices"
	"strings"
)

// A race is one piece of work, which redlatch and its rivals each repeat as fast as they can.
type race struct {
	name    string // for -only
	title   string
	on      network
	callers int
	rivals  []rival // redlatch is the first
}

// A rival is one way to do a race's work.
type rival struct {
	name string
	kind kind
	open func(*session) (step, error) // for one measurement
}

type kind uint8

const (
	aside       kind = iota // redlatch itself, or a figure to go by that does not do the work
	peer                    // another library
	handWritten             // what one would write without any
)

var raceColumns = []string{"thousand/s", "Redis CPU µs", "Go CPU µs", "Redis commands"}

// race prints the race's table, and keeps its line for the summary.
func (r *run) race(c race) error {
	where, err := r.reach(c.on)
	if err != nil {
		return err
	}
	var entries []entry
	for _, who := range c.rivals {
		entries = append(entries, entry{who.name, func() ([]float64, error) { return r.heat(c, who, where) }})
	}
	found, err := r.compare(c.name+": "+c.title, raceColumns, r.rounds, r.entered(entries))
	r.results = append(r.results, result{c, found})
	return err
}

// heat takes one measurement. Callers of another library may be stranded, and cost it only their share.
func (r *run) heat(c race, who rival, where *site) ([]float64, error) {
	if err := where.empty(); err != nil {
		return nil, err
	}
	s := &session{endpoint: where.endpoint, callers: c.callers, weight: 1}
	defer s.close()
	do, err := who.open(s)
	if err != nil {
		return nil, err
	}
	columns, failures := r.repeat(s.callers, s.weight, do, func() []float64 {
		cpu, commands := where.spent()
		return []float64{cpu * 1e6, ownCPU() * 1e6, commands}
	})
	if len(failures) > 0 && who.kind == peer && len(failures) < c.callers {
		log.Printf("%s, %s: %d callers failed or were stranded: %v", c.name, who.name, len(failures), failures[0])
		return columns, nil
	}
	return columns, errors.Join(failures...)
}

type result struct {
	race
	findings
}

// lead gives our rate as a multiple of the fastest rival's of that kind, and its name.
func (res result) lead(of kind) string {
	lead, cell := math.Inf(1), ""
	for _, who := range res.rivals {
		if ratio := res.ratio(ours, who.name); who.kind == of && ratio < lead {
			lead, cell = ratio, fmt.Sprintf("%.2f× %s", ratio, who.name)
		}
	}
	return cell
}

func (r *run) printSummary() {
	fmt.Print("\n| Race | Work | redlatch, thousand/s | Fastest library | Fastest by hand |\n|---|---|--:|---|---|\n")
	for _, res := range r.results {
		fmt.Printf("| %s |\n", strings.Join([]string{res.name, res.title, figure(res.median(ours, 0)), res.lead(peer), res.lead(handWritten)}, " | "))
	}
}

// found returns the findings of the race with this name, which are nil if it has not run.
func (r *run) found(name string) findings {
	if i := slices.IndexFunc(r.results, func(res result) bool { return res.name == name }); i >= 0 {
		return r.results[i].findings
	}
	return nil
}
