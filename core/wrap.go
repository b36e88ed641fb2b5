package core

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/redlatch/redlatch/core/internal/hidden"
)

// Wrap returns fn guarded as by [Locker.Do], under the name that its input gives.
func Wrap[In, Out any](l *Locker, name func(In) string, fn func(context.Context, In) (Out, error), opts ...LockOption) func(context.Context, In) (Out, error) {
	return func(ctx context.Context, in In) (out Out, err error) {
		if l == nil || name == nil || fn == nil {
			return out, because(ErrInvalid, "Wrap needs a Locker and two functions")
		}
		err = l.Do(ctx, name(in), func(ctx context.Context) (err error) {
			out, err = fn(ctx, in)
			return err
		}, opts...)
		return out, err
	}
}

// WrapOnce returns fn made idempotent by [Locker.Once], under the key that its input
// gives. The input's JSON is the fingerprint, so a change to how In is encoded gives
// [ErrMismatch] to retries from before. The output's JSON is the result.
//
// Inputs with the same JSON count as the same, whatever the type of a value in an
// interface. So the error is [ErrInvalid] if the JSON would leave out a field, such as
// an unexported one, that is not tagged `json:"-"`. That goes for Out's fields too.
//
// A replay equals what fn returned, but for fields with that tag, and nil in place of an
// empty slice or map. A type that encodes itself is compared by its Equal or Cmp method,
// if it has one, so a time is the same instant. An output that would come back otherwise,
// as an int in an interface would, or that cannot be encoded, is returned with
// [ErrOutcomeUnknown], which later calls get too.
func WrapOnce[In, Out any](l *Locker, key func(In) string, fn func(context.Context, In) (Out, error), opts ...OnceOption) func(context.Context, In) (Out, error) {
	unfit := hidden.InType[Out]()
	return func(ctx context.Context, in In) (out Out, err error) {
		if l == nil || key == nil || fn == nil {
			return out, because(ErrInvalid, "WrapOnce needs a Locker and two functions")
		}
		if unfit != nil {
			return out, fmt.Errorf("%w: the output cannot be replayed: %w", ErrInvalid, unfit)
		}
		fingerprint, err := hidden.Marshal(&in)
		if err != nil {
			return out, fmt.Errorf("%w: the input cannot be a fingerprint: %w", ErrInvalid, err)
		}
		result, replayed, err := l.Once(ctx, key(in), fingerprint, func(ctx context.Context) (_ []byte, err error) {
			if out, err = fn(ctx, in); err != nil {
				return nil, err
			}
			return encodeOutput(&out)
		}, opts...)
		if !replayed {
			return out, err
		}
		if err := json.Unmarshal(result, &out); err != nil {
			return *new(Out), fmt.Errorf("redlatch: the work was done, but its stored output cannot be decoded: %w", err)
		}
		return out, nil
	}
}

func encodeOutput[Out any](out *Out) ([]byte, error) {
	result, err := hidden.MarshalReversibly(out)
	if err != nil {
		return nil, fmt.Errorf("%w: the work was done, but its output cannot be replayed: %w", ErrOutcomeUnknown, err)
	}
	return result, nil
}
