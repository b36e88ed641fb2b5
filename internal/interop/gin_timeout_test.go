//go:build !race

// When its time is up, gin-contrib/timeout uses the handler's context from a second
// goroutine. The race detector reports that with or without redlatch.

package interop

import (
	"strings"
	"testing"
	"time"

	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/internal/redistest"
)

func TestGinHandlerThatOutlastsTheTimeoutDoesNotRunAgain(t *testing.T) {
	locker, _ := newLocker(t)
	// On a busy machine the time can be up before the handler has begun.
	for limit := 200 * time.Millisecond; limit < redistest.Patience; limit *= 2 {
		began, timedOut, ended := make(chan struct{}), make(chan struct{}), make(chan struct{})
		guard := ginlock.Idempotent(locker, limit.String())
		slow, quick := gin.New(), gin.New()
		slow.POST("/orders/:id", timeout.New(timeout.WithTimeout(limit)), func(c *gin.Context) {
			defer close(ended)
			c.Next()
		}, guard, func(c *gin.Context) {
			close(began)
			<-timedOut
			c.String(201, "charged")
		})
		quick.POST("/orders/:id", guard, func(c *gin.Context) { c.String(201, "charged again") })

		first := listen(t, slow).post(t, strings.NewReader(form))
		select {
		case <-began:
			close(timedOut)
		default:
			close(timedOut)
			continue
		}
		redistest.Receive(t, ended)
		if second := listen(t, quick).post(t, strings.NewReader(form)); first.status != 408 || second.code() != unknown {
			t.Errorf("got %v, then %v", first, second)
		}
		return
	}
	t.Fatal("the handler never began")
}
