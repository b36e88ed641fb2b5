package conformance

import (
	"bufio"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"

	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestFiberStreamIsProducedUnderItsGuards(t *testing.T) {
	s := rig.Real(t)
	for name, guards := range map[string][]fiber.Handler{
		"lock_held":           {fiberlock.Lock(s.Locker, "a"), fiberlock.Lock(s.Locker, "b")},
		"request_in_progress": {fiberlock.Lock(s.Locker, "c", httplock.WithShared()), fiberlock.Idempotent(s.Locker, "s", rig.Patient), fiberlock.Lock(s.Locker, "d")},
	} {
		d := s.Door()
		stream := func(c fiber.Ctx) error {
			ctx := c.Context()
			return c.SendStreamWriter(func(w *bufio.Writer) {
				_, _ = w.WriteString("rows ")
				_ = w.Flush()
				<-d.Opened
				_, locked := core.FromContext(ctx)
				_, _ = fmt.Fprint(w, locked, ctx.Err())
			})
		}
		response, err := s.Client.Do(s.Request(bg, fiberRoute(s, fiber.Config{}, append(guards, stream)...), "", rig.Key))
		s.OK(err)
		duplicate := fiberRoute(s, fiber.Config{}, fiberlock.Idempotent(s.Locker, "s"), fiberlock.Lock(s.Locker, "b"), fiberEcho)
		if name == "lock_held" {
			duplicate = fiberRoute(s, fiber.Config{}, guards[1], fiberEcho)
		}
		s.Refused(s.Post(duplicate, "", rig.Key), 409, name)
		d.Open()
		body, err := io.ReadAll(response.Body)
		s.Answered(rig.Reply{Response: response, Text: string(body), Err: err}, 200, "rows true <nil>")
		rig.Equal(t, s.Held(), "")
	}
	rig.Equal(t, s.State("s:k1"), "done 1")
}

// streamOf serves one request with a Lock, and returns the response that fasthttp would send.
func streamOf(s *rig.Site, handler fiber.Handler) *fasthttp.Response {
	app := fiber.New()
	app.Post("/", fiberlock.Lock(s.Locker, "l"), handler)
	var c fasthttp.RequestCtx
	c.Request.Header.SetMethod(http.MethodPost)
	app.Handler()(&c)
	return &c.Response
}

// Its writer hears of that only at its next write, and nothing tells when it has returned.
func TestFiberStreamThatIsCutKeepsItsLockForOneMoreTTL(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		response := streamOf(s, func(c fiber.Ctx) error {
			ctx := c.Context()
			return c.SendStreamWriter(func(*bufio.Writer) { <-ctx.Done() })
		})
		s.OK(response.CloseBodyStream())
		time.Sleep(9 * time.Second)
		rig.Equal(s, s.Held(), "l")
		time.Sleep(2 * time.Second)
		rig.Equal(s, s.Held(), "")

		for size, writerless := range map[int]io.Reader{4: io.NopCloser(strings.NewReader("file")), -1: strings.NewReader("memory")} {
			s.OK(streamOf(s, func(c fiber.Ctx) error { return c.SendStream(writerless, size) }).CloseBodyStream())
			rig.Equal(s, s.Held(), "")
		}
	})
}

func TestFiberStreamOfKnownLengthFreesItsLockBeforeItsLastByte(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		for _, handler := range []fiber.Handler{
			func(c fiber.Ctx) error { return c.SendStream(strings.NewReader("rows"), 4) },
			func(c fiber.Ctx) error { return c.SendStream(io.LimitReader(strings.NewReader("rows, more"), 4)) },
		} {
			response := streamOf(s, handler)
			rig.Equal(s, response.Header.ContentLength(), 4)
			for _, held := range []string{"l", ""} {
				_, err := io.ReadFull(response.BodyStream(), make([]byte, 2))
				s.OK(err)
				rig.Equal(s, s.Held(), held)
			}
		}
	})
}

// fasthttp neither reads nor closes the stream once a timeout further out has answered.
func TestFiberStreamThatStallsFreesItsLock(t *testing.T) {
	rig.InFakeTime(t, func(s *rig.Site) {
		response := streamOf(s, func(c fiber.Ctx) error { return c.SendStream(slowRows{}) })
		_, err := response.BodyStream().Read(make([]byte, 1))
		s.OK(err)
		time.Sleep(59 * time.Second)
		rig.Equal(s, s.Held(), "l")
		time.Sleep(2 * time.Second)
		rig.Equal(s, s.Held(), "")
	})
}

// slowRows takes two minutes for each byte.
type slowRows struct{}

func (slowRows) Read([]byte) (int, error) {
	time.Sleep(2 * time.Minute)
	return 1, nil
}
