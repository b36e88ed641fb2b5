package httplock

import (
	"fmt"
	"net/http"

	"github.com/redlatch/redlatch/internal/retry"
)

// previewError records the framework's answer to the handler's error. The client
// is not sent it: middleware further out must first see the error, and may answer
// otherwise.
func (a *attempt) previewError() (_ *tap, unrendered bool) {
	q := a.q
	preview := &tap{rec: &a.rec}
	q.rewindBody()
	defer q.rewindBody()
	// The record is for a retry, so a hang-up must show no more than it did to the handler.
	current := q.x.SwapRequest(q.r)
	defer q.x.SwapRequest(current)
	ctx, cleanUp := detach(current.Context(), q.scope.locks)
	defer cleanUp()
	q.x.SwapRequest(current.WithContext(ctx))

	whole := q.x.PreviewError(preview.wrap(nowhere{q.out.w.Header().Clone()}), a.stores, func(sent int) {
		if a.stored != 0 && a.stored != sent && q.r.Context().Err() == nil {
			q.log("redlatch: middleware further out changed the answer to an error", fmt.Errorf(
				"the client got %d, and retries get %d: translate errors in the error handler, or inside Idempotent", sent, a.stored))
		}
	})
	if !whole || preview.status == 0 {
		preview.commit(http.StatusInternalServerError) // unless it has a status
		a.rec.dropBody()
	}
	return preview, !whole
}

func (a *attempt) stores(status int) bool {
	return a.kept.Load() || a.q.answerTo(status) == retry.Final
}

// nowhere is a ResponseWriter with no client.
type nowhere struct{ header http.Header }

func (w nowhere) Header() http.Header       { return w.header }
func (nowhere) WriteHeader(int)             {}
func (nowhere) Write(p []byte) (int, error) { return len(p), nil }
func (nowhere) Flush()                      {}
