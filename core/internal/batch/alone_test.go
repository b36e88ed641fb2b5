package batch

import (
	"context"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
)

// readAlone fails the first attempts of a ReadAlone with failure, and answers the next.
func (r *rig) readAlone(ctx context.Context, failure error, failures int) (attempts int, err error) {
	returned := make(chan error)
	go func() {
		value, err := ReadAlone(ctx, r.config.Client, "scan", 0)
		if err == nil && value != "page" {
			r.Errorf("got %v and no error", value)
		}
		returned <- err
	}()
	for {
		select {
		case err := <-returned:
			return attempts, err
		case s := <-r.trips:
			if attempts++; attempts <= failures {
				s.answer(failure)
			} else {
				s.answer("page")
			}
		}
	}
}

func TestReadAloneTriesAgainOnlyWhereThatMayHelp(t *testing.T) {
	for failure, want := range map[error]int{
		refusal("LOADING Redis is loading"): 11, refusal("MASTERDOWN Link"): 11, refusal("ERR max number of clients reached"): 11,
		io.EOF: aloneAttempts, &net.OpError{Op: "read", Err: errReset}: aloneAttempts,
		redis.ErrPoolTimeout: 1, &net.OpError{Op: "dial", Err: errReset}: 1,
		refusal("NOPERM no scan"): 1, refusal("ERR unknown command"): 1, errors.New("the breaker is open"): 1, redis.ErrClosed: 1,
	} {
		inRig(t, 0, func(r *rig) {
			ctx, cancel := context.WithTimeout(bg, timeout)
			defer cancel()
			attempts, err := r.readAlone(ctx, failure, 10)
			if attempts != want || (want > 10) != (err == nil) || err != nil && !errors.Is(err, failure) {
				r.Errorf("after %v: %d attempts and %v, want %d", failure, attempts, err, want)
			}
		})
	}
}

func TestReadAloneNamesARefusalThatDoesNotPassInTime(t *testing.T) {
	const loading = refusal("LOADING Redis is loading")
	inRig(t, 0, func(r *rig) {
		ctx, cancel := context.WithTimeout(bg, timeout)
		defer cancel()
		start := time.Now()
		_, err := r.readAlone(ctx, loading, 1000)
		if took := time.Since(start); !errors.Is(err, loading) || took < timeout*3/4 || took >= timeout {
			r.Errorf("got %v after %v", err, took)
		}
		if attempts, err := r.readAlone(bg, loading, 1000); attempts != aloneAttempts || !errors.Is(err, loading) {
			r.Errorf("without a deadline: %d attempts and %v", attempts, err)
		}
	})
}

func TestRefusalsUseUpNoneOfAConnectionsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(bg, timeout)
		defer cancel()
		attempts := 0
		_, err := Retry(ctx, func() (any, error) {
			if attempts++; attempts <= 6 {
				return nil, refusal("LOADING")
			}
			return nil, io.EOF
		})
		if attempts != 6+aloneAttempts || !errors.Is(err, io.EOF) {
			t.Errorf("%d attempts and %v", attempts, err)
		}
	})
}

func TestReadAloneEndsWithItsContext(t *testing.T) {
	inRig(t, 0, func(r *rig) {
		ctx, cancel := context.WithTimeout(bg, time.Hour)
		start := time.Now()
		time.AfterFunc(time.Second, cancel)
		if _, err := r.readAlone(ctx, refusal("LOADING"), 1000); err == nil || time.Since(start) != time.Second {
			r.Errorf("got %v after %v", err, time.Since(start))
		}
	})
}
