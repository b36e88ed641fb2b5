package conformance

import (
	"bytes"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/gofiber/fiber/v3"

	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func TestFiberBodyThatWasReplacedByAShorterOne(t *testing.T) {
	s := rig.Real(t)
	unseal := func(c fiber.Ctx) error {
		c.Request().SetBody(bytes.Clone(bytes.TrimPrefix(c.Body(), []byte("sealed:"))))
		return c.Next()
	}
	url := fiberRoute(s, fiber.Config{}, unseal, fiberlock.Idempotent(s.Locker, "s"), fiberlock.Lock(s.Locker, "{json:id}"), fiberEcho)
	s.Answered(s.Post(url, `sealed:{"id":7}`, rig.IsJSON, rig.Key), 200, `{"id":7}`)
	s.Refused(s.Post(url, `sealed:{"id":8}`, rig.IsJSON, rig.Key), 422, "idempotency_key_reused")
	s.Refused(s.Post(url, "sealed:", rig.IsJSON, rig.FreshKey()), 500, "misconfigured") // nothing is left to compare
}

func TestFiberStreamedFormThatWasParsedEarlier(t *testing.T) {
	s := rig.Real(t)
	parse := func(c fiber.Ctx) error { c.FormValue("csrf"); return c.Next() }
	url := fiberRoute(s, fiber.Config{StreamRequestBody: true, DisablePreParseMultipartForm: true},
		parse, fiberlock.Idempotent(s.Locker, "s"), func(c fiber.Ctx) error { return c.SendString(c.FormValue("a")) })
	typed := strings.Replace(rig.FormData("a=5"), "\r\n\r\n", "\r\nContent-Type: text/plain\r\n\r\n", 1) // which fasthttp does not keep
	s.Answered(s.Post(url, typed, rig.IsFormData, rig.Key), 200, "5")
	s.Replayed(s.Post(url, typed, rig.IsFormData, rig.Key), 200, "5")
}

// A timeout further out can give the request to other middleware at any time after that.
func TestFiberStreamIsPutBackAsSoonAsItHasBeenRead(t *testing.T) {
	s := rig.Real(t)
	body := rig.JSONOfLength(100_000)
	for _, post := range []func(string, string, ...string) rig.Reply{s.Post, s.Chunked} {
		url := fiberRoute(s, fiber.Config{StreamRequestBody: true}, func(c fiber.Ctx) error {
			meanwhile := httplock.WithVar("v", func(*http.Request) (string, error) { return "v", c.Send(bytes.Clone(c.Body())) })
			return fiberlock.Lock(s.Locker, "{json:id}:{var:v}", meanwhile)(c)
		}, func(fiber.Ctx) error { return nil })
		s.Answered(post(url, body, rig.IsJSON), 200, body)
	}
}

func TestFiberStreamThatARefusalReadsIsPutBack(t *testing.T) {
	s := rig.Real(t)
	reads := httplock.WithRefusal(func(_ http.ResponseWriter, r *http.Request, _ *httplock.Problem) { _, _ = io.ReadAll(r.Body) })
	echoAfterwards := func(c fiber.Ctx) error { _ = c.Next(); return c.Send(c.Body()) }
	url := fiberRoute(s, fiber.Config{StreamRequestBody: true}, echoAfterwards, fiberlock.Idempotent(s.Locker, "s", reads))
	s.Answered(s.Post(url, "no key"), 200, "no key")
}
