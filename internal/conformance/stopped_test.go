package conformance

import (
	"encoding/csv"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/gin-gonic/gin"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestAnswerBegunAfterTheDeadline(t *testing.T) {
	typed := func(contentType, body string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", contentType)
			_, _ = io.WriteString(w, body)
		}
	}
	cases := map[string]struct {
		h    http.HandlerFunc
		cut  bool
		body string
	}{
		"csv": {cut: true, h: func(w http.ResponseWriter, _ *http.Request) {
			rows := csv.NewWriter(w)
			_ = rows.Write([]string{"17"})
			rows.Flush()
		}},
		"ndjson":    {cut: true, h: typed("application/x-ndjson", "{}\n")},
		"half-json": {cut: true, h: typed("application/json", `[{},`)},
		"json":      {body: "17", h: typed("application/json", "17")},
		"untyped":   {body: "{}\n", h: typed("", "{}\n")},
		"sized":     {body: "1,2", h: sized("1,2", func(http.ResponseWriter) {})},
		"flushed": {cut: true, h: func(w http.ResponseWriter, r *http.Request) {
			typed("application/json", "{}\n")(w, r)
			_ = http.NewResponseController(w).Flush()
		}},
		"empty": {cut: true, h: func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(200) }},
	}
	eachInFakeTime(t, func(s *rig.Site) {
		for name, c := range cases {
			switch got := s.Retry(s.BeyondDeadline(name, c.h)); {
			case name == "flushed" && s.Framework.Name == "fiber": // whose test route does not stream
			case c.cut:
				s.Refused(got, 500, "outcome_unknown")
			default:
				s.Replayed(got, 200, c.body)
			}
		}
	})
}

func TestPanicOfAHook(t *testing.T) {
	each(t, func(s *rig.Site) {
		var armed atomic.Bool
		boom := func() {
			if armed.Swap(false) {
				panic("boom")
			}
		}
		skip := httplock.WithSkip(func(*http.Request) bool { boom(); return false })
		value := httplock.WithVar("v", func(*http.Request) (string, error) { boom(); return "v", nil })
		digest := httplock.WithFingerprint(func(*http.Request, []byte) ([]byte, error) { boom(); return nil, nil })
		panics := func(router http.Handler) {
			defer func() { rig.Equal(s, fmt.Sprint(recover()), "boom") }()
			armed.Store(true)
			router.ServeHTTP(httptest.NewRecorder(), s.Request(bg, "/p", "", rig.Key))
		}
		for _, layers := range [][]rig.Layer{
			{rig.Idempotent("a", skip)}, {rig.Idempotent("b:{var:v}", value)}, {rig.Lock("l"), rig.Idempotent("c", digest)},
			{rig.Idempotent("d"), rig.Lock("l", skip)}, {rig.Idempotent("e"), rig.Lock("l"), rig.Lock("{var:v}", value)},
		} {
			router := s.Router("/p", rig.Done, layers...)
			panics(router)
			s.Answered(s.Post(s.Listen(router)+"/p", "", rig.Key), 200, "done")
		}

		// These may come after work.
		for _, layers := range [][]rig.Layer{
			{rig.Idempotent("f", httplock.WithStoreIf(func(int) bool { boom(); return true })), rig.Lock("l")},
			{rig.Idempotent("g"), rig.Lock("{query:none}", httplock.WithRefusal(func(http.ResponseWriter, *http.Request, *httplock.Problem) { boom() }))},
		} {
			router := s.Router("/p", rig.Done, layers...)
			panics(router)
			s.Refused(s.Post(s.Listen(router)+"/p", "", rig.Key), 500, "outcome_unknown")
			rig.Equal(s, s.Held(), "")
		}
	})
}

func TestGinStatusSetBeforeAStopIsNotASuccess(t *testing.T) {
	s := rig.Real(t)
	for scope, further := range map[string]gin.HandlerFunc{"alone": func(*gin.Context) {}, "locked": ginlock.Lock(s.Locker, "l")} {
		r := gin.New()
		r.POST("/p", func(c *gin.Context) {
			c.Next()
			if !c.Writer.Written() {
				c.String(504, "timed out")
			}
		}, ginlock.Lock(s.Locker, "outer"), func(c *gin.Context) {
			k, _ := core.FromContext(c.Request.Context())
			c.Set("outer", k)
		}, ginlock.Idempotent(s.Locker, scope), further, func(c *gin.Context) {
			c.Header("Content-Type", "text/csv")
			c.Status(200)
			s.LoseLock("outer", c.MustGet("outer").(*core.Lock))
			<-c.Request.Context().Done() // before the first row
		})
		url := s.Listen(r) + "/p"
		s.Answered(s.Post(url, "", rig.Key), 504, "timed out")
		s.StaysUnknown(url, rig.Key)
	}
}
