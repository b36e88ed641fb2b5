// Command bench measures redlatch beside other Go locks, on a redis-server that
// it starts, and prints Markdown tables. docs/performance.md has the method.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"runtime"
	"runtime/pprof"
	"time"

	"github.com/redlatch/redlatch/internal/redistest"
)

// run is one run's settings and findings.
type run struct {
	redis   *redistest.Server
	rounds  int
	span    time.Duration // of one measurement
	shrink  int           // divides the large counts in a smoke run
	targets []target
	panels  []panel
}

func main() {
	if err := execute(); err != nil {
		log.Fatal(err)
	}
}

func execute() (err error) {
	r := &run{shrink: 1}
	flag.IntVar(&r.rounds, "rounds", 21, "interleaved rounds for each median")
	flag.DurationVar(&r.span, "time", 200*time.Millisecond, "length of one measurement")
	only := flag.String("only", "", "run the scenarios that match: lone, many, hot, delay, crowd, held, readers, http, idempotent")
	smoke := flag.Bool("smoke", false, "run everything briefly; the figures mean nothing")
	chart := flag.String("chart", "", "draw the chart into this SVG `file`")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	delayTo := flag.String("delay-to", "", "internal: be the proxy to this `address`")
	flag.Parse()
	if *delayTo != "" {
		return serveDelay(*delayTo)
	}
	chosen, err := regexp.Compile(*only)
	if err != nil {
		return err
	}
	if *smoke {
		r.rounds, r.span, r.shrink = 1, 30*time.Millisecond, 50
	}
	if r.rounds < 1 || r.span <= 0 {
		return errors.New("-rounds and -time must be positive")
	}
	if r.redis, err = redistest.Launch(); err != nil {
		return err
	}
	defer r.redis.Close()
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	fmt.Printf("%s, Redis %s, %d cores; medians of %d rounds.\n", runtime.Version(), r.redis.Info("redis_version"), runtime.NumCPU(), r.rounds)
	for _, scenario := range []struct {
		name string
		run  func() error
	}{
		{"lone", r.lone}, {"many", r.many}, {"hot", r.hot}, {"delay", r.delayed}, {"crowd", r.crowd},
		{"held", r.held}, {"readers", r.readers}, {"http", r.http}, {"idempotent", r.idempotent},
	} {
		if chosen.MatchString(scenario.name) {
			if err := scenario.run(); err != nil {
				return fmt.Errorf("%s: %w", scenario.name, err)
			}
		}
	}
	r.printTargets()
	if *chart != "" {
		return os.WriteFile(*chart, draw(r.panels), 0o644)
	}
	return nil
}
