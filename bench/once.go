package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

// This file has the rivals of the races for Once.

// A keying returns what gives each step of one measurement its key.
type keying func() func(worker int) string

func first() func(int) string {
	var n atomic.Int64
	return func(int) string { return strconv.FormatInt(n.Add(1), 10) }
}

func replays() func(int) string { return strconv.Itoa }

// onceByHand claims and reads in one command, SET NX GET, so it needs as few round trips as
// redlatch. It has no renewal, and after a crash it runs again. The fingerprint may be empty.
func onceByHand(ctx context.Context, rdb redis.UniversalClient, key string, fingerprint []byte, work func() ([]byte, error)) ([]byte, error) {
	key = "once:" + key
	stored, err := rdb.SetArgs(ctx, key, "", redis.SetArgs{Mode: "NX", Get: true, TTL: lease}).Bytes()
	if !errors.Is(err, redis.Nil) {
		result, same := bytes.CutPrefix(stored, fingerprint)
		return result, granted(same && len(result) > 0, err)
	}
	result, err := work()
	if err != nil {
		return nil, err
	}
	if stored = result; len(fingerprint) > 0 {
		stored = slices.Concat(fingerprint, result)
	}
	return result, rdb.Set(ctx, key, stored, 24*time.Hour).Err()
}

func ofLength(want int, result []byte, err error) error {
	if err == nil && len(result) != want {
		return fmt.Errorf("got %d bytes of %d", len(result), want)
	}
	return err
}

func once(size int, keys keying) use {
	return func(l *core.Locker) step {
		key, made := keys(), make([]byte, size)
		return func(ctx context.Context, worker int) error {
			result, _, err := l.Once(ctx, key(worker), nil, func(context.Context) ([]byte, error) { return made, nil })
			return ofLength(size, result, err)
		}
	}
}

func onces(size int, keys keying) []rival {
	return once(size, keys).against(eachWay("SET NX GET", handWritten, func(rdb redis.UniversalClient) step {
		key, made := keys(), make([]byte, size)
		return func(ctx context.Context, worker int) error {
			result, err := onceByHand(ctx, rdb, key(worker), nil, func() ([]byte, error) { return made, nil })
			return ofLength(size, result, err)
		}
	}))
}

type order struct {
	ID     string    `json:"id"`
	Placed time.Time `json:"placed"`
	Items  []item    `json:"items"`
}

type item struct {
	SKU      string  `json:"sku"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
	Note     string  `json:"note,omitempty"`
}

func orderOf(items int) order {
	o := order{Placed: time.Date(2026, time.March, 1, 12, 0, 0, 0, time.UTC)}
	for i := range items {
		o.Items = append(o.Items, item{SKU: "sku-" + strconv.Itoa(i), Quantity: 1 + i%5, Price: 19.99})
	}
	return o
}

// wrapping has first calls, with so many items in the input and in the output.
func wrapping(itemsIn, itemsOut int) []rival {
	in, out := orderOf(itemsIn), orderOf(itemsOut)
	return use(func(l *core.Locker) step {
		key := first()
		place := core.WrapOnce(l, func(o order) string { return o.ID }, func(context.Context, order) (order, error) { return out, nil })
		return func(ctx context.Context, worker int) error {
			_, err := place(ctx, order{key(worker), in.Placed, in.Items})
			return err
		}
	}).against(eachWay("marshalled and hashed", handWritten, func(rdb redis.UniversalClient) step {
		key := first()
		return func(ctx context.Context, worker int) error {
			o := order{key(worker), in.Placed, in.Items}
			sum := sha256.Sum256(must(json.Marshal(&o)))
			_, err := onceByHand(ctx, rdb, o.ID, sum[:], func() ([]byte, error) { return json.Marshal(&out) })
			return err
		}
	}))
}
