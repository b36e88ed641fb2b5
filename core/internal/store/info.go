package store

import (
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/info"
)

// infoScript returns the text of INFO, or 0 if that is refused. Unlike INFO itself,
// a script is routed by a key. So it reaches each master behind a wrapper or a proxy,
// and twemproxy does not hang up on it.
const infoScript = "local info = redis.pcall('INFO') return type(info) == 'string' and info or 0"

// Info is what a master says of itself. Any of it may be missing.
type Info struct {
	Master
	info.Text
}

// Infos returns an Info for each master, in order, or none if ctx or the timeout ends
// first. The error says that some master has not answered; to refuse INFO is to answer.
func (s *Store) Infos(ctx context.Context, masters []Master) ([]Info, error) {
	return bounded(ctx, s, func(ctx context.Context) ([]Info, error) {
		pipe, answers := s.client.Pipeline(), make([]*redis.Cmd, len(masters))
		for i, m := range masters {
			answers[i] = pipe.Eval(ctx, infoScript, s.route(m))
		}
		_, _ = pipe.Exec(ctx) // any failure shows in the answers
		return s.readInfos(ctx, masters, answers)
	})
}

func (s *Store) readInfos(ctx context.Context, masters []Master, answers []*redis.Cmd) (infos []Info, err error) {
	plain := map[string]string{} // by address, so that samples ask once between them
	for i, m := range masters {
		text, _ := answers[i].Val().(string)
		switch {
		case answers[i].Val() == int64(0):
			if _, asked := plain[m.Addr]; !asked {
				answer, failure := s.plainInfo(ctx, m)
				plain[m.Addr], err = answer, cmp.Or(err, failure)
			}
			text = plain[m.Addr]
		case text == "":
			err = cmp.Or(err, answers[i].Err(), batch.ErrNoReply)
		}
		infos = append(infos, Info{m, info.Text(text)})
	}
	return infos, err
}

// plainInfo is for servers that forbid INFO only in scripts, as Redis Enterprise
// does.
func (s *Store) plainInfo(ctx context.Context, m Master) (string, error) {
	client := s.client
	switch s.kind {
	case wrappedCluster:
		return "", nil // it would go to any node
	case cluster:
		node, err := s.client.(*redis.ClusterClient).MasterForKey(ctx, s.route(m)[0])
		if err != nil {
			return "", err
		}
		client = node
	}
	answer, err := batch.ReadAlone(ctx, client, "info")
	text, _ := answer.(string)
	if text == "" && !isRefusal(err) {
		return "", cmp.Or(err, batch.ErrNoReply)
	}
	return text, nil
}

// Evicts returns the policy by which the master evicts keys, if it does. Without a
// limit no policy does. A service that does not tell its limit is taken to have one.
func (i Info) Evicts() (policy string, evicts bool) {
	policy = i.EvictionPolicy()
	return policy, policy != "" && i.Field("maxmemory") != "0"
}

// LacksLog reports whether the master says that it keeps no append-only file.
func (i Info) LacksLog() bool { return i.Field("aof_enabled") == "0" }

// Replicas returns how many replicas could acknowledge a write.
func (i Info) Replicas() (online int, known bool) {
	online, _ = i.Text.Replicas()
	return online, i.Field("connected_slaves") != ""
}
