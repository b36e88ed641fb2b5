package store

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/info"
)

// maxNames bounds what a scan yields at once. Its caller looks those up together, within
// one timeout and ahead of any acquisition, and SCAN's COUNT is only a hint.
const maxNames = 128

// An identity changes when a server restarts, is replaced, or takes another's data. It is
// zero if the server does not tell.
type identity struct {
	process, data string
	outOfSync     bool // a replica that may lack any key, or all
}

type page struct {
	next  string // the cursor
	names []string
}

// scanServer yields the keys of one server, as long as all pages come from one process.
// Another has its keys in another order, and would take the cursor and skip some.
func (s *Store) scanServer(ctx context.Context, server redis.UniversalClient, match string, yield func([]string) bool) (identity, error) {
	first, err := s.identify(ctx, server)
	if err != nil {
		return first, err
	}
	if first.outOfSync {
		return first, fmt.Errorf("%w at a replica that has no link to its master", errBrokenOff)
	}
	for cursor := "0"; ; {
		p, err := bounded(ctx, s, func(ctx context.Context) (page, error) { return s.fetchPage(ctx, server, first, match, cursor) })
		if err != nil {
			return first, err
		}
		for names := range slices.Chunk(p.names, maxNames) {
			if !yield(names) {
				return first, errEnough
			}
		}
		if p.next == "0" {
			return first, nil
		}
		cursor = p.next
	}
}

// identify fails only where any other command would.
func (s *Store) identify(ctx context.Context, server redis.UniversalClient) (identity, error) {
	return bounded(ctx, s, func(ctx context.Context) (identity, error) {
		answer, err := batch.ReadAlone(ctx, server, "info")
		if batch.IsOutage(err) {
			return identity{}, err
		}
		return readIdentity(answer), nil
	})
}

func readIdentity(answer any) identity {
	text, _ := answer.(string)
	said := info.Text(text)
	return identity{said.Field("run_id"), said.Field("master_replid"), said.Field("master_link_status") == "down"}
}

func (s *Store) fetchPage(ctx context.Context, server redis.UniversalClient, first identity, match, cursor string) (page, error) {
	// go-redis's typed SCAN would show a reply that a hook has dropped as an empty last page.
	scan := []any{"scan", cursor, "match", match, "count", 500, "type", "string"}
	switch {
	case first.process != "":
		answers, err := batch.Retry(ctx, func() ([]any, error) { return batch.SendAlone(ctx, server, scan, []any{"info"}) })
		p, err := s.readPage(answers[0], err)
		if err == nil && readIdentity(answers[1]) != first {
			err = errReplaced
		}
		return p, err
	case cursor == "0":
		return s.readPage(batch.ReadAlone(ctx, server, scan...))
	}
	// Of a server that does not tell, a failure is the only sign that it has been replaced.
	answers, err := batch.SendAlone(ctx, server, scan)
	if err != nil {
		err = fmt.Errorf("%w: %w", errBrokenOff, err)
	}
	return s.readPage(answers[0], err)
}

func (s *Store) readPage(answer any, err error) (page, error) {
	if err != nil {
		return page{}, err
	}
	reply, _ := answer.([]any)
	if len(reply) != 2 {
		return page{}, batch.ErrNoReply
	}
	var p page
	p.next, _ = reply[0].(string)
	found, _ := reply[1].([]any)
	for _, item := range found {
		key, _ := item.(string)
		p.names = append(p.names, strings.TrimPrefix(key, s.config.Prefix))
	}
	return p, nil
}
