package main

import (
	"context"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mattn/go-isatty"
	"github.com/redis/go-redis/v9"
)

const (
	progressEvery = 250 * time.Millisecond
	eraseLine     = "\r\x1b[K"
)

// A progress shows on a terminal how far a scan has come. The library yields only what it
// finds, so this is a hook that adds up how many keys each SCAN was asked to look at.
type progress struct {
	looked, found atomic.Int64
	stop          func() // returns when the line is erased
}

// startProgress must get a client that has not been used, or it misses a Cluster's nodes.
func startProgress(ctx context.Context, client redis.UniversalClient) *progress {
	ctx, cancel := context.WithCancel(ctx)
	var drawing sync.WaitGroup
	p := &progress{stop: func() { cancel(); drawing.Wait() }}
	if !isatty.IsTerminal(os.Stderr.Fd()) {
		return p
	}
	if cluster, ok := client.(*redis.ClusterClient); ok {
		cluster.OnNewNode(func(node *redis.Client) { node.AddHook(p) })
	} else {
		client.AddHook(p)
	}
	var total atomic.Int64
	go func() { total.Store(client.DBSize(ctx).Val()) }()
	drawing.Go(func() { p.draw(ctx, &total) })
	return p
}

func (p *progress) draw(ctx context.Context, total *atomic.Int64) {
	ticks, erase := time.Tick(progressEvery), ""
	for {
		select {
		case <-ctx.Done():
			fmt.Fprint(os.Stderr, erase)
			return
		case <-ticks:
		}
		looked, of := p.looked.Load(), ""
		if all := total.Load(); all > 0 {
			looked, of = min(looked, all), fmt.Sprintf(" of %d", all)
		}
		erase = eraseLine
		fmt.Fprintf(os.Stderr, "%sscanned about %d%s keys, found %d", erase, looked, of, p.found.Load())
	}
}

func (*progress) DialHook(next redis.DialHook) redis.DialHook          { return next }
func (*progress) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (p *progress) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		for _, cmd := range cmds {
			if cmd.Name() == "scan" && cmd.Err() == nil {
				count, _ := cmd.Args()[slices.Index(cmd.Args(), "count")+1].(int)
				p.looked.Add(int64(count))
			}
		}
		return err
	}
}
