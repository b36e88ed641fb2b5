package conformance

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

func TestGinAbortsVarsAndGlobalUse(t *testing.T) {
	s := embeddedSite(t, "gin")
	r := gin.New()
	r.Use(func(c *gin.Context) {
		c.Set("user", 7)
		c.Next()
		if err := c.Request.Context().Err(); err != nil {
			t.Errorf("middleware further out is left with %v", err)
		}
	}, ginlock.Lock(s.locker, "{var:user}:{id|int}", ginlock.WithRefusal(func(c *gin.Context, p *httplock.Problem) { c.String(418, p.Code) })))
	r.POST("/o/:id", func(c *gin.Context) {
		c.AbortWithStatusJSON(403, s.held())
		_ = c.Error(errors.New("denied"))
	}, func(*gin.Context) { t.Error("ran after an abort") })
	url := s.listen(r)
	s.answered(s.post(url+"/o/1", ""), 403, `"7:1"`)
	equal(t, s.held(), "")
	s.answered(s.post(url+"/o/x", ""), 418, "bad_lock_key")
	s.answered(s.post(url+"/nowhere", ""), 404, "404 page not found")
}

// Under -race this fails if Gin's pooled context reaches another goroutine.
func TestGinContextWithFallback(t *testing.T) {
	for _, fallback := range []bool{false, true} {
		s := embeddedSite(t, "gin")
		r := gin.New()
		r.ContextWithFallback = fallback
		r.POST("/o/:id", ginlock.Idempotent(s.locker, "{id}"), ginlock.Lock(s.locker, "{id}"), func(c *gin.Context) {
			_, inRequest := core.FromContext(c.Request.Context())
			_, inGin := core.FromContext(c)
			c.String(200, "%t %t", inRequest, inGin)
		})
		url := s.listen(r)
		for round := range 3 {
			var requests []<-chan reply
			for i := range 10 {
				requests = append(requests, s.start(bg, fmt.Sprintf("%s/o/%d-%d", url, round, i), "", key))
			}
			for _, request := range requests {
				s.answered(<-request, 200, fmt.Sprint("true ", fallback))
			}
		}
	}
}

func TestGinUnwrittenAnswers(t *testing.T) {
	s := embeddedSite(t, "gin")
	r := gin.New()
	r.Use(func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.String(502, c.Errors.Last().Error())
		}
	}, ginlock.Idempotent(s.locker, "s"), ginlock.Lock(s.locker, "l"))
	r.POST("/p", func(c *gin.Context) {
		if c.Status(http.StatusAccepted); httplock.Attempt(c.Request.Context()) == 1 {
			_ = c.Error(errors.New("upstream"))
		}
	})
	r.POST("/data", func(c *gin.Context) {
		c.Data(200, "text/plain", []byte("12345"))
		equal(t, c.Writer.Size(), 5)
	})
	url := s.listen(r)
	s.answered(s.post(url+"/p", "", key), 502, "upstream")
	s.answered(s.post(url+"/p", "", key), 202, "")
	s.replayed(s.post(url+"/p", "", key), 202, "")
	s.answered(s.post(url+"/data", "", key+"b"), 200, "12345")
	s.replayed(s.post(url+"/data", "", key+"b"), 200, "12345")
}
