package conformance

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/httplock"
)

func TestFiberStreamIsProducedUnderItsGuards(t *testing.T) {
	s := realSite(t, "fiber")
	for name, guards := range map[string][]fiber.Handler{
		"lock_held":           {fiberlock.Lock(s.locker, "a"), fiberlock.Lock(s.locker, "b")},
		"request_in_progress": {fiberlock.Lock(s.locker, "c", httplock.WithShared()), fiberlock.Idempotent(s.locker, "s", patient), fiberlock.Lock(s.locker, "d")},
	} {
		d := s.door()
		stream := func(c fiber.Ctx) error {
			ctx := c.Context()
			return c.SendStreamWriter(func(w *bufio.Writer) {
				_, _ = w.WriteString("rows ")
				_ = w.Flush()
				<-d.opened
				_, locked := core.FromContext(ctx)
				_, _ = fmt.Fprint(w, locked, ctx.Err())
			})
		}
		response, err := s.client.Do(s.request(bg, s.fiberRoute(fiber.Config{}, append(guards, stream)...), "", key))
		s.ok(err)
		duplicate := s.fiberRoute(fiber.Config{}, fiberlock.Idempotent(s.locker, "s"), fiberlock.Lock(s.locker, "b"), fiberEcho)
		if name == "lock_held" {
			duplicate = s.fiberRoute(fiber.Config{}, guards[1], fiberEcho)
		}
		s.refused(s.post(duplicate, "", key), 409, name)
		d.open()
		body, err := io.ReadAll(response.Body)
		s.answered(reply{response, string(body), err}, 200, "rows true <nil>")
		equal(t, s.held(), "")
	}
	equal(t, s.state("s:k1"), "done 1")
}

// streamOf serves one request with a Lock, and returns the response that fasthttp would send.
func (s *site) streamOf(handler fiber.Handler) *fasthttp.Response {
	app := fiber.New()
	app.Post("/", fiberlock.Lock(s.locker, "l"), handler)
	var c fasthttp.RequestCtx
	c.Request.Header.SetMethod(http.MethodPost)
	app.Handler()(&c)
	return &c.Response
}

// Its writer hears of that only at its next write, and nothing tells when it has returned.
func TestFiberStreamThatIsCutKeepsItsLockForOneMoreTTL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := siteInMemory(t, "fiber")
		response := s.streamOf(func(c fiber.Ctx) error {
			ctx := c.Context()
			return c.SendStreamWriter(func(*bufio.Writer) { <-ctx.Done() })
		})
		s.ok(response.CloseBodyStream())
		time.Sleep(9 * time.Second)
		equal(t, s.held(), "l")
		time.Sleep(2 * time.Second)
		equal(t, s.held(), "")

		for size, writerless := range map[int]io.Reader{4: io.NopCloser(strings.NewReader("file")), -1: strings.NewReader("memory")} {
			s.ok(s.streamOf(func(c fiber.Ctx) error { return c.SendStream(writerless, size) }).CloseBodyStream())
			equal(t, s.held(), "")
		}
	})
}

func TestFiberStreamOfKnownLengthFreesItsLockBeforeItsLastByte(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := siteInMemory(t, "fiber")
		for _, handler := range []fiber.Handler{
			func(c fiber.Ctx) error { return c.SendStream(strings.NewReader("rows"), 4) },
			func(c fiber.Ctx) error { return c.SendStream(io.LimitReader(strings.NewReader("rows, more"), 4)) },
		} {
			response := s.streamOf(handler)
			equal(t, response.Header.ContentLength(), 4)
			for _, held := range []string{"l", ""} {
				_, err := io.ReadFull(response.BodyStream(), make([]byte, 2))
				s.ok(err)
				equal(t, s.held(), held)
			}
		}
	})
}

// fasthttp neither reads nor closes the stream once a timeout further out has answered.
func TestFiberStreamThatStallsFreesItsLock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := siteInMemory(t, "fiber")
		response := s.streamOf(func(c fiber.Ctx) error { return c.SendStream(slowRows{}) })
		_, err := response.BodyStream().Read(make([]byte, 1))
		s.ok(err)
		time.Sleep(59 * time.Second)
		equal(t, s.held(), "l")
		time.Sleep(2 * time.Second)
		equal(t, s.held(), "")
	})
}

// slowRows takes two minutes for each byte.
type slowRows struct{}

func (slowRows) Read([]byte) (int, error) {
	time.Sleep(2 * time.Minute)
	return 1, nil
}
