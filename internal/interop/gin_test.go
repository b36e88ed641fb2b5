package interop

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/gin-contrib/cors"
	"github.com/gin-contrib/gzip"
	"github.com/gin-contrib/timeout"
	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/ginlock"
)

func init() { gin.SetMode(gin.ReleaseMode) }

var errUpstream = errors.New("upstream failed")

func halfAStream() io.Reader {
	return io.MultiReader(strings.NewReader("half"), iotest.ErrReader(errUpstream))
}

var ginHandlers = []handler[gin.HandlerFunc]{
	{"nothing", replayed, func(*gin.Context) {}},
	{"JSON 201", replayed, func(c *gin.Context) { c.Header("Location", "/orders/1"); c.JSON(201, gin.H{"paid": true}) }},
	{"JSON 402", replayed, func(c *gin.Context) { c.JSON(402, gin.H{"paid": false}) }},
	{"JSON 500", unknown, func(c *gin.Context) { c.JSON(500, gin.H{"paid": false}) }},
	{"Status 202", replayed, func(c *gin.Context) { c.Status(202) }},
	{"Status 204", replayed, func(c *gin.Context) { c.Status(204) }},
	{"Status 503", unknown, func(c *gin.Context) { c.Status(503) }},
	{"Status then Write", replayed, func(c *gin.Context) { c.Status(201); _, _ = c.Writer.WriteString("made") }},
	{"WriteHeaderNow", replayed, func(c *gin.Context) { c.Writer.WriteHeader(202); c.Writer.WriteHeaderNow() }},
	{"Write", replayed, func(c *gin.Context) { _, _ = c.Writer.Write([]byte("done")) }},
	{"Data", replayed, func(c *gin.Context) { c.Data(201, "text/csv", []byte(strings.Repeat("1,2\n", 5000))) }},
	{"Redirect", replayed, func(c *gin.Context) { c.Redirect(303, "/orders/1") }},
	{"AbortWithStatus", runs, func(c *gin.Context) { c.AbortWithStatus(403) }},
	{"AbortWithStatusJSON", replayed, func(c *gin.Context) { c.AbortWithStatusJSON(422, gin.H{"field": "amount"}) }},
	{"AbortWithError", replayed, func(c *gin.Context) { _ = c.AbortWithError(402, errUpstream) }},
	{"Error", unknown, func(c *gin.Context) { _ = c.Error(errUpstream) }},
	{"Status and Error", gone, func(c *gin.Context) { c.Status(204); _ = c.Error(errUpstream) }},
	{"stream", replayed, func(c *gin.Context) {
		c.Header("Content-Type", "text/csv")
		c.Status(200)
		n := 0
		c.Stream(func(w io.Writer) bool {
			_, _ = io.WriteString(w, strings.Repeat("1,2\n", 50))
			n++
			return n < 3
		})
	}},
	{"broken stream", gone, func(c *gin.Context) { c.DataFromReader(200, -1, "text/csv", halfAStream(), nil) }},
	{"form", replayed, func(c *gin.Context) { c.String(200, c.PostForm("amount")) }},
	{"raw body", replayed, func(c *gin.Context) { body, _ := c.GetRawData(); c.String(200, "%s", body) }},
	{"panic", unknown, func(*gin.Context) { panic("boom") }},
	{"Status then panic", unknown, func(c *gin.Context) { c.Status(201); panic("boom") }},
}

func ginRouter(tr *trial, neighbour, h gin.HandlerFunc) http.Handler {
	watch := func(c *gin.Context) {
		defer func() {
			tr.note(c.Writer.Status(), c.Writer.Written(), c.Errors.Errors(), c.IsAborted(), c.Request.PostForm, c.Request.Context().Err())
		}()
		c.Next()
	}
	r := gin.New()
	r.Use(gin.RecoveryWithWriter(io.Discard), neighbour, watch)
	r.POST("/orders/:id", append(mount(tr, ginlock.Lock, ginlock.Idempotent), func(c *gin.Context) {
		tr.runs.Add(1)
		h(c)
	})...)
	return r
}

func TestGin(t *testing.T) {
	compare(t, ginHandlers, map[string]func(*trial) gin.HandlerFunc{
		"alone":        func(*trial) gin.HandlerFunc { return func(*gin.Context) {} },
		"gzip":         func(*trial) gin.HandlerFunc { return gzip.Gzip(gzip.BestSpeed) },
		"gzip if long": func(*trial) gin.HandlerFunc { return gzip.Gzip(gzip.BestSpeed, gzip.WithMinLength(100)) },
		"cors": func(*trial) gin.HandlerFunc {
			return cors.New(cors.Config{AllowOrigins: []string{"https://shop.example"}, AllowCredentials: true})
		},
	}, ginRouter)

	// The timeout loses the headers of an answer that is flushed, with or without redlatch. A replay has them.
	unflushed := slices.DeleteFunc(slices.Clone(ginHandlers), func(h handler[gin.HandlerFunc]) bool { return h.name == "stream" })
	compare(t, unflushed, map[string]func(*trial) gin.HandlerFunc{
		"timeout": func(*trial) gin.HandlerFunc { return timeout.New(timeout.WithTimeout(time.Hour)) },
	}, ginRouter)
}

func TestGinSuccessAfterAFailureDoesNotCutItUnderGzip(t *testing.T) {
	locker, _ := newLocker(t)
	r := gin.New()
	r.POST("/orders/:id", gzip.Gzip(gzip.BestSpeed), ginlock.Lock(locker, "l"), func(c *gin.Context) {
		c.Data(503, "text/plain", []byte("down"))
		c.Status(201)
	})
	w, request := httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "/orders/1", nil)
	request.Header.Set("Accept-Encoding", "gzip")
	if r.ServeHTTP(w, request); w.Code != 503 || w.Body.String() != "down" {
		t.Errorf("got %d %q", w.Code, w.Body)
	}
}
