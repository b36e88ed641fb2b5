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
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/redlatch/redlatch/internal/redistest"
)

// run is one run's settings and findings.
type run struct {
	redis       *redistest.Server
	rounds      int
	span        time.Duration // of one measurement
	shrink      int           // divides the large counts in a smoke run
	contestants *regexp.Regexp
	targets     []target
	panels      []panel
}

var scenarios = []struct {
	name string
	run  func(*run) error
}{
	{"lone", (*run).lone},
	{"many", (*run).many},
	{"guard", (*run).guard},
	{"hot", (*run).hot},
	{"delay", (*run).delayed},
	{"cluster", (*run).cluster},
	{"oneaddress", (*run).oneAddress},
	{"crowd", (*run).crowd},
	{"held", (*run).held},
	{"readers", (*run).readers},
	{"http", (*run).http},
	{"idempotent", (*run).idempotent},
	{"strain/silent", (*run).silent},
	{"strain/outage", (*run).outage},
	{"strain/retries", (*run).retries},
	{"strain/uplink", (*run).uplink},
	{"strain/release", (*run).handOff},
	{"strain/cancel", (*run).cancelled},
	{"strain/bodies", (*run).bodies},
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
	var names []string
	for _, scenario := range scenarios {
		names = append(names, scenario.name)
	}
	r, only := &run{shrink: 1, contestants: regexp.MustCompile("")}, regexp.MustCompile("")
	flag.IntVar(&r.rounds, "rounds", 21, "interleaved rounds for each median")
	flag.DurationVar(&r.span, "time", 200*time.Millisecond, "length of one measurement")
	flag.TextVar(only, "only", only, "run the scenarios that match this `regexp`: "+strings.Join(names, ", "))
	flag.TextVar(r.contestants, "contestants", r.contestants, "run the contestants that match this `regexp`, such as ^redlatch$")
	smoke := flag.Bool("smoke", false, "run everything briefly; the figures mean nothing")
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
	return os.WriteFile(*chart, draw(r.panels), 0o644)
}

func (r *run) all(only *regexp.Regexp) (err error) {
	if r.redis, err = redistest.Launch(); err != nil {
		return err
	}
	defer r.redis.Close()
	fmt.Printf("%s, Redis %s, %d cores; medians of %d rounds.\n", runtime.Version(), r.redis.Info("redis_version"), runtime.NumCPU(), r.rounds)
	for _, scenario := range scenarios {
		if !only.MatchString(scenario.name) {
			continue
		}
		if err := scenario.run(r); err != nil {
			return fmt.Errorf("%s: %w", scenario.name, err)
		}
	}
	r.printTargets()
	return nil
}
