// Command instance is one instance of a service. It answers each line of its input with one. It
// uses only what the latest release has too.
//
//	instance ADDRESS GRACE
package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

var (
	ctx   = context.Background()
	lease = core.WithTTL(time.Hour)
	locks = map[string]*core.Lock{}
)

func main() {
	grace, err := time.ParseDuration(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	locker, err := core.New(redis.NewClient(&redis.Options{Addr: os.Args[1]}),
		core.WithFailoverGrace(grace), core.WithTimeout(time.Minute), core.WithLogger(slog.New(slog.DiscardHandler)))
	if err != nil {
		log.Fatal(err)
	}
	for lines := bufio.NewScanner(os.Stdin); lines.Scan(); {
		verb, name, _ := strings.Cut(lines.Text(), " ")
		answer, err := do(locker, verb, name)
		for word, target := range map[string]error{"held": core.ErrHeld, "unavailable": core.ErrUnavailable, "unknown": core.ErrOutcomeUnknown} {
			if errors.Is(err, target) {
				answer, err = word, nil
			}
		}
		if err != nil {
			answer = err.Error()
		}
		fmt.Println(answer)
	}
}

func do(locker *core.Locker, verb, name string) (_ string, err error) {
	switch verb {
	case "try":
		locks[name], err = locker.TryLock(ctx, name, lease)
	case "wait":
		locks[name], err = locker.Lock(ctx, name, lease)
	case "unlock":
		err = locks[name].Unlock(ctx)
	case "list":
		var names []string
		for info, err := range locker.List(ctx, "") {
			if err != nil {
				return "", err
			}
			names = append(names, fmt.Sprint(info.Name, "+", info.Waiters))
		}
		return strings.Join(names, " "), nil
	default:
		return once(locker, name, verb == "crash")
	}
	return "ok", err
}

func once(locker *core.Locker, key string, crash bool) (string, error) {
	_, replayed, err := locker.Once(ctx, key, nil, func(context.Context) ([]byte, error) {
		if crash {
			return nil, core.ErrOutcomeUnknown
		}
		return []byte("receipt"), nil
	}, core.WithWait(0))
	if replayed {
		return "replayed", err
	}
	return "ran", err
}
