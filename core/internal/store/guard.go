package store

import (
	"context"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/guard"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// ShardSamples is how many names are tried where one address may stand for several shards. One
// of two shards is then missed once in 65,000 times, and one of four once in a hundred.
const ShardSamples = 16

func (s *Store) newGuard(cluster *redis.ClusterClient) *guard.Guard {
	config := guard.Config{Settings: s.config.Guard, Prefix: s.config.Prefix, Client: s.client,
		Timeout: s.config.Timeout, ShowsNodes: s.kind.showsNodes(), Cluster: cluster, Reload: s.reload}
	switch s.kind {
	case wrappedCluster:
		config.Slots = func(ctx context.Context) ([]redis.ClusterSlot, error) {
			ranges, err := s.slotRanges(ctx)
			if batch.IsLasting(err) { // see Masters
				return nil, nil
			}
			return ranges, err
		}
	case single, unknown:
		config.HidesShards = s.hidesShards
	}
	return guard.New(config)
}

func (s *Store) hidesShards(ctx context.Context) (bool, error) {
	masters, err := s.Masters(ctx, ShardSamples)
	if err != nil {
		return false, err
	}
	infos, err := s.Infos(ctx, masters)
	processes := map[string]bool{}
	for _, i := range infos {
		processes[i.Field("run_id")] = true
	}
	return len(processes) > 1, err
}

// Guard returns the Store's. It may be off.
func (s *Store) Guard() *guard.Guard { return s.guard }

// Look has the guard look at a master, unless it has just done so. It is Done.
func (s *Store) Look(m *guard.Master) Command {
	return s.command(batch.Renew, []string{m.Key()}, readDone, "nothing").at(batch.Reading)
}

// PutBack writes a record that Redis may have lost. It is Done, or Refused if Redis has that
// record or a better one, or if it was forgotten. rerun says that it is the mark of a claim that had Rerun.
func (s *Store) PutBack(name keys.Set, record string, life time.Duration, rerun bool) Command {
	return s.onRecord(batch.CleanUp, name, readDone, "putBack", record, millis(life), flag(rerun))
}

// ForgetAgain puts back the tombstone of a forgotten attempt. It is Done if its record had to be
// dropped, and otherwise Refused.
func (s *Store) ForgetAgain(name keys.Set, uuid string, life time.Duration) Command {
	return s.onRecord(batch.CleanUp, name, readDone, "forgetAgain", uuid, millis(life))
}

// at says what is at stake if the Command runs on a master that has lost data.
func (c Command) at(stake batch.Stake) Command {
	if c.store.guard.On() {
		c.op.Stake = stake
	}
	return c
}

// readWithheld reads the name's state, and a ticket or 0.
func readWithheld(raw batch.Reply, claim bool) Reply {
	state := raw.List[0]
	reply := Reply{HeldByOther: state == "held", Free: state == "free" || state == "recorded"}
	reply.Ticket, _ = strconv.ParseInt(raw.List[1], 10, 64)
	pause, bar := guard.WhyWithheld(raw, claim)
	if pause != nil {
		pause.Recorded, reply.Pause = state == "recorded", pause
	}
	switch {
	case reply.HeldByOther && reply.Ticket == 0:
		reply.Outcome = Refused
	case bar != nil:
		reply.Err, reply.Doubt = bar, reply.Ticket > 0
	case reply.Ticket > 0:
		reply.Outcome = Queued
	default:
		reply.Err = *pause
	}
	return reply
}
