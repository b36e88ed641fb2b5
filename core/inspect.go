package core

import (
	"context"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/batch"
	"github.com/redlatch/redlatch/core/internal/keys"
)

// Mode is how a lock is held.
type Mode string

// The modes.
const (
	ModeFree      Mode = "free"
	ModeExclusive Mode = "exclusive"
	ModeShared    Mode = "shared"
	ModeLimited   Mode = "limited"
)

// Info is the state of one name at one moment.
type Info struct {
	Name    string
	Mode    Mode
	Limit   int // for ModeLimited
	Holders []Holder
	Waiters int // dead ones count until their turn comes or the queue expires
}

// Holder describes one holder of a lock.
type Holder struct {
	Token string
	Owner string

	// Age is the time since the holder asked for the lock, so it includes its
	// wait. It compares the holder's clock with this machine's.
	Age time.Duration

	// Lease is what is left of the lease. It is negative if the key never expires.
	Lease time.Duration

	// Foreign marks another library's token, which has no Owner or Age.
	Foreign bool

	// Released marks a holder that has unlocked, and whose minimum hold goes on.
	Released bool
}

// Inspect tells who holds a name and how many wait for it.
func (l *Locker) Inspect(ctx context.Context, name string) (Info, error) {
	if err := l.admit(ctx, name); err != nil {
		return Info{}, err
	}
	return parseInfo(name, l.batch.Do(ctx, inspectOp(keys.Of(l.prefix, name))))
}

// ForceUnlock takes a name from its present holders, foreign ones and minimum
// holds included, and hands it to the next waiter. It returns [ErrNotHeld] if
// there were none.
//
// The holders get [ErrLost] at their next renewal. Until then they and the next
// holder overlap, so stop them first where you can.
func (l *Locker) ForceUnlock(ctx context.Context, name string) error {
	// Evicting by token, not by name, keeps a late copy from hitting a successor.
	info, err := l.Inspect(ctx, name)
	if err != nil {
		return err
	}
	if len(info.Holders) == 0 {
		return ErrNotHeld
	}
	var ops []*batch.Op
	for _, holder := range info.Holders {
		ops = append(ops, l.batch.Start(evictOp(keys.Of(l.prefix, name), holder.Token)))
	}
	for _, op := range ops {
		if reply := l.batch.Wait(ctx, nil, op); reply.Err != nil {
			err = unavailable(reply.Err)
		}
	}
	return err
}

// Forget drops the record of a [Locker.Once] key, so that the next call runs as
// the first. It is the way out of [ErrOutcomeUnknown], once you know that the
// work was not done. It returns [ErrNotHeld] if there is no record, and
// [ErrHeld] while an attempt runs or if the record changes meanwhile.
//
// The key of an Idempotent route is the [Name] of its scope's parts followed by
// the client's key: Name("user", id, key) for the scope "user:{id}".
func (l *Locker) Forget(ctx context.Context, key string) error {
	if err := l.admit(ctx, key); err != nil {
		return err
	}
	ks := keys.Of(l.prefix, keys.Claim(key))
	reply := l.batch.Do(ctx, forgetOp(ks, ""))
	found := reply.IsText
	if found {
		reply = l.batch.Do(ctx, forgetOp(ks, reply.Text))
	}
	switch {
	case reply.Err != nil:
		return unavailable(reply.Err)
	case reply.IsText || reply.N < 0:
		return ErrHeld
	case !found:
		return because(ErrNotHeld, "the key has no record")
	}
	return nil
}

func parseInfo(name string, reply batch.Reply) (Info, error) {
	if reply.Err != nil {
		return Info{}, unavailable(reply.Err)
	}
	mode, holders := reply.List[1], reply.List[2:]
	info := Info{Name: name, Mode: ModeFree}
	info.Waiters, _ = strconv.Atoi(reply.List[0])
	if limit, ok := strings.CutPrefix(mode, limitMode); ok {
		info.Mode = ModeLimited
		info.Limit, _ = strconv.Atoi(limit)
	} else if mode != "" {
		info.Mode = ModeShared
	} else if len(holders) > 0 {
		info.Mode = ModeExclusive
	}
	for ; len(holders) >= 2; holders = holders[2:] {
		ms, _ := strconv.ParseInt(holders[1], 10, 64)
		holder := Holder{Token: holders[0], Lease: time.Duration(ms) * time.Millisecond, Foreign: true}
		head, owner, ours := strings.Cut(holder.Token, " ")
		if id, err := uuid.Parse(head); ours && err == nil && id.Version() == 7 {
			holder.Owner, holder.Released = strings.CutSuffix(owner, keys.Sep+"released")
			holder.Age, holder.Foreign = max(0, time.Since(time.Unix(id.Time().UnixTime()))), false
		}
		info.Holders = append(info.Holders, holder)
	}
	return info, nil
}
