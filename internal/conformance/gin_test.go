package conformance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/redistest"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestGinAbortsVarsAndGlobalUse(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.Use(func(c *gin.Context) {
		c.Set("user", 7)
		c.Next()
		if err := c.Request.Context().Err(); err != nil {
			t.Errorf("middleware further out is left with %v", err)
		}
	}, ginlock.Lock(s.Locker, "{var:user}:{id|int}", ginlock.WithRefusal(func(c *gin.Context, p *httplock.Problem) { c.String(418, p.Code) })))
	r.POST("/o/:id", func(c *gin.Context) {
		c.AbortWithStatusJSON(403, s.Held())
		_ = c.Error(errors.New("denied"))
	}, func(*gin.Context) { t.Error("ran after an abort") })
	url := s.Listen(r)
	s.Answered(s.Post(url+"/o/1", ""), 403, `"7:1"`)
	rig.Equal(t, s.Held(), "")
	s.Answered(s.Post(url+"/o/x", ""), 418, "bad_lock_key")
	s.Answered(s.Post(url+"/nowhere", ""), 404, "404 page not found")
}

// Under -race this fails if Gin's pooled context reaches another goroutine.
func TestGinContextWithFallback(t *testing.T) {
	for _, fallback := range []bool{false, true} {
		s := rig.Real(t)
		r := gin.New()
		r.ContextWithFallback = fallback
		r.POST("/o/:id", ginlock.Idempotent(s.Locker, "{id}"), ginlock.Lock(s.Locker, "{id}"), func(c *gin.Context) {
			_, inRequest := core.FromContext(c.Request.Context())
			_, inGin := core.FromContext(c)
			c.String(200, "%t %t", inRequest, inGin)
		})
		url := s.Listen(r)
		for round := range 3 {
			var requests []<-chan rig.Reply
			for i := range 10 {
				requests = append(requests, s.Start(bg, fmt.Sprintf("%s/o/%d-%d", url, round, i), "", rig.Key))
			}
			for _, request := range requests {
				s.Answered(<-request, 200, fmt.Sprint("true ", fallback))
			}
		}
	}
}

func TestGinUnwrittenAnswers(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.Use(func(c *gin.Context) {
		if c.Next(); len(c.Errors) > 0 {
			c.String(502, c.Errors.Last().Error())
		}
	}, ginlock.Idempotent(s.Locker, "s"), ginlock.Lock(s.Locker, "l"))
	r.POST("/p", func(c *gin.Context) {
		if httplock.Attempt(c.Request.Context()) == 1 {
			httplock.NothingDone(c)
			_ = c.Error(errors.New("upstream"))
			return
		}
		c.Status(http.StatusAccepted)
	})
	r.POST("/data", func(c *gin.Context) {
		c.Data(200, "text/plain", []byte("12345"))
		rig.Equal(t, c.Writer.Size(), 5)
	})
	url := s.Listen(r)
	s.Answered(s.Post(url+"/p", "", rig.Key), 502, "upstream")
	s.Answered(s.Post(url+"/p", "", rig.Key), 202, "")
	s.Replayed(s.Post(url+"/p", "", rig.Key), 202, "")
	s.Answered(s.Post(url+"/data", "", rig.Key+"b"), 200, "12345")
	s.Replayed(s.Post(url+"/data", "", rig.Key+"b"), 200, "12345")
}

// stamping changes the header at the last moment, as Gin's gzip middlewares do.
type stamping struct{ gin.ResponseWriter }

func (w stamping) WriteHeader(status int) {
	w.Header().Add("X-Status", "seen")
	w.ResponseWriter.WriteHeader(status)
}

func (w stamping) Write(p []byte) (int, error) {
	w.Header().Add("X-Write", "seen")
	return w.ResponseWriter.Write(p)
}

func TestGinWriterFurtherOutKeepsItsSay(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.Use(func(c *gin.Context) { c.Writer = stamping{c.Writer} })
	r.POST("/p", ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) { c.JSON(201, 1) })
	url := s.Listen(r) + "/p"
	for range 2 {
		got := s.Post(url, "", rig.Key)
		rig.Equal(t, fmt.Sprint(got.StatusCode, got.Header["X-Status"], got.Header["X-Write"]), "201 [seen] [seen]")
	}
}

// buffering keeps the body until the chain has returned, as timeout middleware does.
// Its size is that of its buffer, so 0 and not Gin's -1 before a write.
type buffering struct {
	gin.ResponseWriter
	body          bytes.Buffer
	writtenBySize bool
}

func (w *buffering) Write(p []byte) (int, error) { return w.body.Write(p) }

func (w *buffering) Size() int { return w.body.Len() }

func (w *buffering) Written() bool { return w.writtenBySize || w.body.Len() > 0 }

func TestGinWriterWhoseSizeStartsAtZero(t *testing.T) {
	for _, writtenBySize := range []bool{false, true} {
		s := rig.Real(t)
		r := gin.New()
		r.Use(func(c *gin.Context) {
			w := &buffering{ResponseWriter: c.Writer, writtenBySize: writtenBySize}
			c.Writer = w
			c.Next()
			_, _ = w.body.WriteTo(w.ResponseWriter)
		}, ginlock.Idempotent(s.Locker, "s"), ginlock.Lock(s.Locker, "l"))
		r.POST("/p", func(c *gin.Context) {
			if httplock.Attempt(c.Request.Context()) == 1 {
				c.JSON(429, "failed")
			} else {
				c.Status(202)
			}
		})
		url := s.Listen(r) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 429, `"failed"`)
		s.Answered(s.Post(url, "", rig.Key), 202, "")
		s.Replayed(s.Post(url, "", rig.Key), 202, "")
	}
}

func TestGinStreamIsWholeAfterAHangUp(t *testing.T) {
	s := rig.Real(t)
	ctx, hangUp := context.WithCancel(bg)
	r := gin.New()
	r.POST("/p", func(c *gin.Context) { c.Set("client", c.Request.Context()) }, ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) {
		hangUp()
		<-c.MustGet("client").(context.Context).Done()
		n := 0
		c.Stream(func(w io.Writer) bool {
			n++
			_, _ = fmt.Fprint(w, n)
			return n < 9
		})
	})
	url := s.Listen(r) + "/p"
	redistest.Receive(t, s.Start(ctx, url, "", rig.Key))
	s.Replayed(s.Retry(url), 200, "123456789")
}

func TestGinHandleContextIsNeverReplayedEmpty(t *testing.T) {
	s := rig.Real(t)
	r := gin.New()
	r.POST("/new", func(c *gin.Context) { c.String(201, "made") })
	r.POST("/old", ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) {
		c.Request.URL.Path = "/new"
		r.HandleContext(c)
	})
	url := s.Listen(r) + "/old"
	s.Answered(s.Post(url, "", rig.Key), 201, "made")
	rig.Equal(t, s.Refused(s.Post(url, "", rig.Key), 410, "response_gone").OriginalStatus, 201)
}

func TestGinHookThatClonesTheRequestLetsNoHandlerPast(t *testing.T) {
	s := in(t, "gin")
	url := s.Serve("/p", s.TellName, rig.Lock("{var:user}", httplock.WithVar("user", func(r *http.Request) (string, error) {
		*r = *r.Clone(r.Context())
		return "ann", nil
	}))) + "/p"
	s.Answered(s.Post(url, ""), 200, "ann")
	_, err := s.Locker.TryLock(bg, "ann", core.WithoutRenewal())
	s.OK(err)
	s.Refused(s.Post(url, ""), 409, "lock_held")
}

func TestGinChainThatReplacesTheWriterAndTheRequest(t *testing.T) {
	s := rig.Real(t)
	replace := func(c *gin.Context) {
		c.Writer = struct{ gin.ResponseWriter }{c.Writer}
		c.Request = c.Request.Clone(context.WithValue(c, userKey{}, "ann"))
	}
	r := gin.New()
	r.POST("/lock", ginlock.Lock(s.Locker, "l"), replace, func(c *gin.Context) { c.Status(403) })
	r.POST("/once", ginlock.Idempotent(s.Locker, "s"), replace, gin.WrapF(rig.Done))
	url := s.Listen(r)
	s.Answered(s.Post(url+"/lock", ""), 403, "")
	s.Answered(s.Post(url+"/once", "", rig.Key), 200, "done")
	s.Replayed(s.Post(url+"/once", "", rig.Key), 200, "done")
}

func TestGinHandleContextWithAnotherRequest(t *testing.T) {
	s := rig.Real(t)
	for name, change := range map[string]func(*http.Request) *http.Request{
		"same":      func(r *http.Request) *http.Request { return r },
		"clone":     func(r *http.Request) *http.Request { return r.Clone(r.Context()) },
		"unrelated": func(r *http.Request) *http.Request { return r.Clone(bg) },
	} {
		r := gin.New()
		forward := func(c *gin.Context) {
			c.Request = change(c.Request)
			c.Request.URL.Path = "/new"
			r.HandleContext(c)
		}
		instead := ginlock.WithRefusal(func(c *gin.Context, _ *httplock.Problem) { forward(c) })
		r.POST("/new", func(c *gin.Context) { c.String(201, "made") })
		r.POST("/old", ginlock.Idempotent(s.Locker, name), forward)
		r.POST("/nested", ginlock.Lock(s.Locker, "a"), ginlock.Lock(s.Locker, "b"), forward)
		r.POST("/refused", ginlock.Lock(s.Locker, "{query:none}", instead), gin.WrapF(rig.Done))
		r.POST("/once", ginlock.Idempotent(s.Locker, name+"2"), ginlock.Lock(s.Locker, "{header:X-Id}", instead), gin.WrapF(rig.Done))
		url := s.Listen(r)
		for _, path := range []string{"/refused", "/once", "/nested", "/old"} {
			s.Answered(s.Post(url+path, "", rig.Key), 201, "made")
		}
		s.Refused(s.Post(url+"/old", "", rig.Key), 410, "response_gone")
		s.Answered(s.Post(url+"/once", "", rig.Key, "X-Id: 1"), 200, "done")
	}
}

func TestGinFailureFromAnotherEngineOrGoroutineIsTheHandlers(t *testing.T) {
	s := rig.Real(t)
	r, other := gin.New(), gin.New()
	decline := func(c *gin.Context) { c.AbortWithStatus(402) }
	aside := func(c *gin.Context) {
		var chain sync.WaitGroup
		chain.Go(c.Next)
		chain.Wait()
	}
	other.POST("/:any", decline)
	r.Use(ginlock.Idempotent(s.Locker, "s"))
	r.POST("/engine", gin.WrapH(other))
	r.POST("/goroutine", aside, decline)
	r.POST("/both", aside, gin.WrapH(other))
	url := s.Listen(r)
	for _, path := range []string{"/engine", "/goroutine", "/both"} {
		s.Answered(s.Post(url+path, "", rig.Key+path), 402, "")
		s.Replayed(s.Post(url+path, "", rig.Key+path), 402, "")
	}
}

func TestGinRefusalThatIsLeftAsAnErrorAndAnsweredWith200IsNotStored(t *testing.T) {
	s := rig.Real(t)
	asError := ginlock.WithRefusal(func(c *gin.Context, p *httplock.Problem) { _ = c.Error(errors.New(p.Code)) })
	r := gin.New()
	r.POST("/p", ginlock.Idempotent(s.Locker, "s"), func(c *gin.Context) {
		c.Next()
		if err := c.Errors.Last(); err != nil {
			c.String(200, err.Error())
		}
	}, ginlock.Lock(s.Locker, "{header:X-Id}", asError), gin.WrapF(rig.Done))
	url := s.Listen(r) + "/p"
	s.Answered(s.Post(url, "", rig.Key), 200, "bad_lock_key")
	s.Answered(s.Post(url, "", rig.Key, "X-Id: 1"), 200, "done")
}

// The handler lacks a return.
func TestGinHandlerThatFailsAndGoesOnDoesNotRunAgain(t *testing.T) {
	s := rig.Real(t)
	for first, retry := range map[int]int{400: 400, 408: 500, 503: 500} {
		r := gin.New()
		r.POST("/p", ginlock.Idempotent(s.Locker, fmt.Sprint(first)), func(c *gin.Context) {
			c.String(first, "failed, ")
			c.String(201, "charged")
		})
		url := s.Listen(r) + "/p"
		s.Answered(s.Post(url, "", rig.Key), first, "failed, charged")
		rig.Equal(t, s.Post(url, "", rig.Key).StatusCode, retry)
	}
}
