package conformance

import (
	"context"
	"iter"
	"maps"
	"testing"

	"github.com/valyala/fasthttp"

	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestMain(m *testing.M) {
	// fasthttp starts a clock for the whole process with its first response. That must not be in a bubble.
	_ = new(fasthttp.ResponseHeader).String()
	rig.Main(m, nil)
}

var (
	bg    = context.Background()
	await = redistest.Await
)

// in returns a site on the real Redis whose routes are one framework's.
func in(t *testing.T, framework string) *rig.Site {
	s := rig.Real(t)
	s.Framework = frameworkNamed(framework)
	return s
}

func frameworkNamed(name string) rig.Framework {
	return rig.Framework{Name: name, Route: frameworks[name]}
}

// each runs a test in every framework, on the real Redis.
func each(t *testing.T, test func(*rig.Site)) {
	eachOf(t, maps.Keys(frameworks), func(t *testing.T, framework string) { test(in(t, framework)) })
}

// eachInFakeTime runs a test in every framework, in a bubble.
func eachInFakeTime(t *testing.T, test func(*rig.Site)) {
	eachOf(t, maps.Keys(frameworks), inFakeTime(test))
}

func inFakeTime(test func(*rig.Site)) func(*testing.T, string) {
	return func(t *testing.T, framework string) {
		rig.InFakeTime(t, func(s *rig.Site) {
			s.Framework = frameworkNamed(framework)
			test(s)
		})
	}
}

func eachOf(t *testing.T, names iter.Seq[string], test func(t *testing.T, framework string)) {
	t.Parallel()
	for name := range names {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			skipWhatFiberCannot(t, name)
			test(t, name)
		})
	}
}
