// Command bench measures redlatch beside other Go locks, on a redis-server that
// it starts, and prints Markdown tables. README.md has the method.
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

	"github.com/redis/go-redis/v9/logging"
)

// run is one run's settings and findings.
type run struct {
	rounds      int
	span        time.Duration // of one measurement
	shrink      int           // divides the large counts in a smoke run
	contestants *regexp.Regexp

	sites map[string]*site // by their network's name
	home  *site            // that of loopback

	results []result
	waits   findings // on a hot name
}

type scenario struct {
	name string
	run  func(*run) error
}

// scenarios are the races, and then what is not measured as a rate.
func scenarios() (all []scenario) {
	for _, c := range races {
		all = append(all, scenario{c.name, func(r *run) error { return r.race(c) }})
	}
	return append(all, []scenario{
		{"wait/hot", (*run).hot},
		{"wait/crowd", (*run).crowd},
		{"wait/spread", (*run).spread},
		{"hold/many", (*run).held},
		{"hold/far", (*run).heldFar},
		{"hold/readers", (*run).readers},
		{"hold/record", (*run).recordSize},
		{"strain/silent", (*run).silent},
		{"strain/outage", (*run).outage},
		{"strain/retries", (*run).retries},
		{"strain/uplink", (*run).uplink},
		{"strain/release", (*run).handOff},
		{"strain/cancel", (*run).cancelled},
		{"strain/bodies", (*run).bodies},
	}...)
}

func main() {
	if err := execute(); err != nil {
		log.Fatal(err)
	}
}

func execute() error {
	logging.Disable() // go-redis would report each fault that a scenario makes
	if role := os.Getenv(roleEnv); role != "" {
		return play(role)
	}
	r := &run{shrink: 1, contestants: regexp.MustCompile(""), sites: map[string]*site{}}
	only := regexp.MustCompile("^(lock|lockall|fence|shared|limit|once|wrap|guard|http|rpc|wait)/")
	flag.IntVar(&r.rounds, "rounds", 7, "interleaved rounds for each median")
	flag.DurationVar(&r.span, "time", 100*time.Millisecond, "length of one measurement")
	flag.TextVar(only, "only", only, "run the scenarios that match this `regexp`; hold/ and strain/ have more")
	flag.TextVar(r.contestants, "contestants", r.contestants, "run the contestants that match this `regexp`, such as ^redlatch$")
	smoke := flag.Bool("smoke", false, "run briefly; the figures mean nothing")
	chart := flag.String("chart", "", "draw the chart into this SVG `file`")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	if *smoke {
		r.rounds, r.span, r.shrink = 1, 30*time.Millisecond, 50
	}
	if r.rounds < 1 || r.span <= 0 {
		return errors.New("-rounds and -time must be positive")
	}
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
	if err := r.all(only); err != nil || *chart == "" {
		return err
	}
	return os.WriteFile(*chart, draw([]panel{
		{"256 callers, distinct names: thousand cycles a second (more is better)", r.found("lock/many")},
		{"32 waiters on one name: 99th percentile of the wait, ms (less is better)", r.waits},
	}), 0o644)
}

func (r *run) all(only *regexp.Regexp) (err error) {
	defer func() {
		for _, s := range r.sites {
			s.close()
		}
	}()
	if r.home, err = r.reach(loopback); err != nil {
		return err
	}
	fmt.Printf("%s, Redis %s, %d cores; medians of %d rounds.\n", runtime.Version(), r.home.masters[0].Info("redis_version"), runtime.NumCPU(), r.rounds)
	for _, scenario := range scenarios() {
		if !only.MatchString(scenario.name) {
			continue
		}
		if err := scenario.run(r); err != nil {
			return fmt.Errorf("%s: %w", scenario.name, err)
		}
	}
	r.printSummary()
	return nil
}
