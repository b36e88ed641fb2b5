package core

import (
	"context"
	"encoding/binary"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/redlatch/redlatch/core/internal/keys"
	"github.com/redlatch/redlatch/core/internal/store"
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
	infos, err := l.inspect(ctx, name)
	if err != nil {
		return Info{}, err
	}
	return infos[0], nil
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
	evict := func(i int) store.Command { return l.store.Evict(l.store.Keys(name), info.Holders[i].Token) }
	store.DoEach(ctx, len(info.Holders), evict, func(_ int, reply store.Reply) {
		if reply.Outcome == store.Unanswered {
			err = unavailable(ctx, reply.Err)
		}
	})
	return err
}

func (l *Locker) inspect(ctx context.Context, names ...string) ([]Info, error) {
	states, err := l.store.Inspect(ctx, names...)
	if err != nil {
		return nil, unavailable(ctx, err)
	}
	infos := make([]Info, len(names))
	for i, state := range states {
		infos[i] = describe(names[i], state)
	}
	return infos, nil
}

func describe(name string, state store.State) Info {
	info := Info{Name: name, Mode: ModeFree, Waiters: state.Waiters}
	switch limit, limited := strings.CutPrefix(state.Mode, limitMode); {
	case limited:
		info.Mode = ModeLimited
		info.Limit, _ = strconv.Atoi(limit)
	case state.Mode != "":
		info.Mode = ModeShared
	case len(state.Holders) > 0:
		info.Mode = ModeExclusive
	}
	for _, holder := range state.Holders {
		info.Holders = append(info.Holders, describeHolder(holder))
	}
	return info
}

func describeHolder(stored store.Holder) Holder {
	holder := Holder{Token: stored.Token, Lease: stored.Lease, Foreign: true}
	head, owner, ours := strings.Cut(holder.Token, " ")
	if id, err := uuid.Parse(head); ours && err == nil && id.Version() == 7 {
		holder.Owner, holder.Released = strings.CutSuffix(owner, keys.Sep+"released")
		holder.Age, holder.Foreign = ageOf(id), false
	}
	return holder
}

// timeOf reads the milliseconds with which a UUIDv7 starts.
func timeOf(id uuid.UUID) time.Time {
	return time.UnixMilli(int64(binary.BigEndian.Uint64(id[:]) >> 16))
}

func ageOf(id uuid.UUID) time.Duration { return max(0, time.Since(timeOf(id))) }
