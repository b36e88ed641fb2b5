package main

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"

	"github.com/gofiber/fiber/v3/middleware/idempotency"
	fiberredis "github.com/gofiber/storage/redis/v3"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
)

// This file has the rivals of the races for middleware.

// A route is guarded by redlatch, or by hand to the same end.
type route struct {
	guards guards
	byHand map[string]func(redis.UniversalClient) handler
	keys   keying
	body   func(id string) (head, tail string) // nil for a small payment

	fibersOwn bool // Fiber's idempotency middleware does its work
}

func (rt route) rivals(f framework) []rival {
	all := []rival{rt.rival(ours, aside, func(s *session, on net.Listener) func() {
		g := rt.guards
		g.locker = s.locker()
		return f.serve(on, g, paid)
	})}
	for _, name := range slices.Sorted(maps.Keys(rt.byHand)) {
		for _, w := range []way{pipelined, unordered} {
			all = append(all, rt.rival(name+w.suffix, handWritten, func(s *session, on net.Listener) func() {
				return f.serve(on, guards{}, rt.byHand[name](s.redis(w)))
			}))
		}
	}
	if rt.fibersOwn && f.key == fiberV3.key {
		all = append(all, rt.rival("Fiber's idempotency"+unordered.suffix, peer, func(s *session, on net.Listener) func() {
			return serveFiber(on, guards{}, paid, idempotency.New(idempotency.Config{
				KeyHeader: "Idempotency-Key", KeyHeaderValidate: func(string) error { return nil },
				Storage: fiberredis.NewFromConnection(s.redis(unordered)),
			}))
		}))
	}
	return all
}

func (rt route) rival(name string, of kind, serve func(*session, net.Listener) (stop func())) rival {
	return rival{name, of, func(s *session) (step, error) {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		s.onClose(serve(s, listener))
		return rt.load(s, listener.Addr().String())
	}}
}

func paid(context.Context, request) ([]byte, error) { return []byte(receipt), nil }

func named(build func(redis.UniversalClient) handler) map[string]func(redis.UniversalClient) handler {
	return map[string]func(redis.UniversalClient) handler{byHand: build}
}

func locked(ctx context.Context, rdb redis.UniversalClient, name string) ([]byte, error) {
	unlock, err := tryPlain(ctx, rdb, name)
	if err != nil {
		return nil, err
	}
	return []byte(receipt), unlock()
}

func lockedByHand(rdb redis.UniversalClient) handler {
	return func(ctx context.Context, r request) ([]byte, error) { return locked(ctx, rdb, "order:"+r.id) }
}

func idempotentByHand(rdb redis.UniversalClient, fingerprint func(body []byte) []byte, next handler) handler {
	return func(ctx context.Context, r request) ([]byte, error) {
		return onceByHand(ctx, rdb, r.key, fingerprint(r.body), func() ([]byte, error) { return next(ctx, r) })
	}
}

func noFingerprint([]byte) []byte { return nil }

func hashed(body []byte) []byte {
	sum := sha256.Sum256(body)
	return sum[:]
}

// normalised, like our fingerprint, is the same for every spelling of a body.
func normalised(body []byte) []byte {
	var value any
	_ = json.Unmarshal(body, &value) // the bodies are valid
	return hashed(must(json.Marshal(value)))
}

var lockedRoute = route{guards: guards{lock: "order:{id}"}, keys: first, byHand: named(lockedByHand)}

func idempotentRoute(keys keying) route {
	return route{guards: guards{idempotent: "shop"}, keys: keys, fibersOwn: true, byHand: named(func(rdb redis.UniversalClient) handler {
		return idempotentByHand(rdb, noFingerprint, paid)
	})}
}

var paymentRoute = route{guards: guards{idempotent: "shop", lock: "order:{id}"}, keys: first, byHand: named(func(rdb redis.UniversalClient) handler {
	return idempotentByHand(rdb, noFingerprint, lockedByHand(rdb))
})}

// decoded gives next the members of the body that a T has.
func decoded[T any](next func(context.Context, redis.UniversalClient, T) ([]byte, error)) map[string]func(redis.UniversalClient) handler {
	return named(func(rdb redis.UniversalClient) handler {
		return func(ctx context.Context, r request) ([]byte, error) {
			var members T
			if err := json.Unmarshal(r.body, &members); err != nil {
				return nil, err
			}
			return next(ctx, rdb, members)
		}
	})
}

var webhookRoute = route{guards: guards{once: "shop:stripe:{json:id}"}, keys: first, body: padded(kilobyte),
	byHand: decoded(func(ctx context.Context, rdb redis.UniversalClient, event struct{ ID string }) ([]byte, error) {
		return onceByHand(ctx, rdb, event.ID, nil, func() ([]byte, error) { return []byte(receipt), nil })
	})}

func namedRoute(size int) route {
	return route{guards: guards{lock: "transfer:{json:id}:{json:from}:{json:to}"}, keys: first, body: padded(size),
		byHand: decoded(func(ctx context.Context, rdb redis.UniversalClient, t struct{ ID, From, To string }) ([]byte, error) {
			return locked(ctx, rdb, "transfer:"+t.ID+":"+t.From+":"+t.To)
		})}
}

func fingerprintedRoute(size int) route {
	return route{guards: guards{idempotent: "shop"}, keys: first, body: padded(size), byHand: map[string]func(redis.UniversalClient) handler{
		"bytes hashed":          func(rdb redis.UniversalClient) handler { return idempotentByHand(rdb, hashed, paid) },
		"normalised and hashed": func(rdb redis.UniversalClient) handler { return idempotentByHand(rdb, normalised, paid) },
	}}
}

// padded bodies have an id, two accounts, and then records up to about this size.
func padded(size int) func(string) (string, string) {
	tail := `","from":"alice","to":"bob","payments":[` + strings.Repeat(payment+",", size/(len(payment)+1)-2) + payment + "]}"
	return func(id string) (string, string) { return `{"id":"` + id, tail }
}

var (
	takeAll = redis.NewScript(`if redis.call('EXISTS', unpack(KEYS)) > 0 then return 0 end
for _, key in ipairs(KEYS) do redis.call('SET', key, ARGV[1], 'PX', ARGV[2]) end return 1`)
	releaseAll = redis.NewScript(`for _, value in ipairs(redis.call('MGET', unpack(KEYS))) do if value ~= ARGV[1] then return 0 end end
return redis.call('DEL', unpack(KEYS))`)
)

func cartRoute(items int) route {
	body := func(id string) (string, string) {
		all := make([]string, items)
		for i := range all {
			all[i] = fmt.Sprintf(`{"sku":"%s-%d","quantity":1}`, id, i)
		}
		return `{"items":[` + strings.Join(all, ","), "]}"
	}
	return route{guards: guards{lockAll: "sku:{json:items.*.sku}"}, keys: first, body: body,
		byHand: decoded(func(ctx context.Context, rdb redis.UniversalClient, cart struct{ Items []struct{ SKU string } }) ([]byte, error) {
			keys, token := make([]string, len(cart.Items)), uuid.NewString()
			for i, item := range cart.Items {
				keys[i] = "lock:sku:" + item.SKU
			}
			err := granted(takeAll.Run(ctx, rdb, keys, token, lease.Milliseconds()).Bool())
			return []byte(receipt), errors.Join(err, releaseAll.Run(ctx, rdb, keys, token).Err())
		})}
}
