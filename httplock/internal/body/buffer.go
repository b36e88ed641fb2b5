package body

import (
	"errors"
	"io"
)

// firstBuffer is how much of a body is kept free of charge. It is less than the
// connection itself costs, and lets a client that sends nothing hold nothing.
const firstBuffer = 512

// errAbandoned is what a body gives once the part that was read has been dropped.
var errAbandoned = errors.New("redlatch: the request was refused, and its body dropped")

// fill reads until the source ends or more than limit bytes are kept. It reports
// false if it had to stop sooner, for want of budget.
func (b *Body) fill(limit int64) bool {
	if b.kept == nil {
		b.borrow(limit)
		if shared, ok := b.source.(interface{ Share(kept func() []byte) }); ok { // see httplock.SharedBody
			shared.Share(func() []byte { return b.kept })
		}
	}
	for b.end == nil && int64(len(b.kept)) <= limit {
		if len(b.kept) == cap(b.kept) && !b.grow(limit) {
			return false
		}
		n, err := b.source.Read(b.kept[len(b.kept):cap(b.kept)])
		b.kept = b.kept[:len(b.kept)+n]
		if err != io.EOF || int64(len(b.kept)) <= limit { // over the limit, the end makes no difference
			b.end = err
		}
	}
	return true
}

// borrow takes over the whole of a source that is the buffer of a guard further out,
// as if it had read it.
func (b *Body) borrow(limit int64) {
	outer, ok := b.source.(*Body)
	if !ok || outer.end != io.EOF || outer.offset > 0 || int64(len(outer.kept)) > limit { //nolint:errorlint // a wrapped EOF is a cut body
		return
	}
	if outer.charge == nil || outer.charge.share() {
		b.kept, b.end, b.charge = outer.kept, io.EOF, outer.charge
		outer.offset = len(outer.kept)
	}
}

// grow doubles a full buffer, if the budget has room. So memory follows the bytes that
// arrive, and the declared length can only lessen it.
func (b *Body) grow(limit int64) bool {
	// A buffer has one byte more than its size, with which to find the source's end.
	arrived := int64(len(b.kept))
	size := min(max(firstBuffer, 2*(arrived-1)), limit)
	if b.request.ContentLength >= arrived {
		size = min(size, b.request.ContentLength)
	}
	if size > firstBuffer {
		if b.charge == nil {
			b.charge = newCharge(b.account())
		}
		if !b.charge.raise(size, b.rank(size)) {
			return false
		}
	}
	b.kept = append(make([]byte, 0, size+1), b.kept...)
	return true
}

func (b *Body) rank(size int64) rank {
	switch {
	case !b.terms.Needed && !b.lent:
		return optional
	case max(size, b.request.ContentLength) <= maxSmallBody:
		return small
	}
	return large
}

// account returns the request's account with the budget. Where middleware between two
// guards has wrapped the body, each keeps a copy, and the first must not crowd out the second.
func (b *Body) account() *account {
	if outer, ok := b.source.(*Body); ok && outer.chargedTo(b.terms.Budget) {
		return outer.charge.account
	}
	for outer := b.outer; outer != nil; outer = outer.outer {
		if outer.chargedTo(b.terms.Budget) {
			return outer.charge.account
		}
	}
	return &account{budget: b.terms.Budget}
}

func (b *Body) chargedTo(budget *Budget) bool {
	return b.charge != nil && b.charge.account.budget == budget
}

// Release is called when the middleware returns. What is kept stays readable for middleware
// further out, unless it is a mere part: the server holds on to such a request for as long
// as the client takes to send more.
func (b *Body) Release() {
	if b.charge != nil {
		b.charge.release()
	}
	if b.abandoned {
		b.kept, b.end = nil, errAbandoned
	}
}
