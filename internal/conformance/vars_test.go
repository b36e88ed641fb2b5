package conformance

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/labstack/echo/v4"
	echo5 "github.com/labstack/echo/v5"

	"github.com/redlatch/redlatch/echolock"
	echolock5 "github.com/redlatch/redlatch/echolock/v5"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
	"github.com/redlatch/redlatch/internal/rig"
)

func nonEmpty(value string) (string, error) {
	if value == "" {
		return "", errors.New("secret reason")
	}
	return value, nil
}

// formVars read the form's field "a" through each framework's own context.
var formVars = map[string]httplock.Option{
	"gin":   ginlock.WithVar("a", func(c *gin.Context) (string, error) { return nonEmpty(c.PostForm("a")) }),
	"echo":  echolock.WithVar("a", func(c echo.Context) (string, error) { return nonEmpty(c.FormValue("a")) }),
	"echo5": echolock5.WithVar("a", func(c *echo5.Context) (string, error) { return nonEmpty(c.FormValue("a")) }),
	"fiber": fiberlock.WithVar("a", func(c fiber.Ctx) (string, error) { return nonEmpty(c.FormValue("a")) }),
}

func TestVarFromTheFrameworksContext(t *testing.T) {
	for framework, fromForm := range formVars {
		t.Run(framework, func(t *testing.T) {
			s := in(t, framework)
			s.Answered(s.Post(s.Serve("/p", s.TellName, rig.Lock("l:{var:a}", fromForm))+"/p", "a=5", rig.IsForm), 200, "l:5")

			url := s.Serve("/p", rig.EchoBody, rig.Idempotent("s:{var:a}", fromForm)) + "/p"
			for _, body := range []string{"a=5", "a=6"} {
				s.Answered(s.Post(url, body, rig.IsForm, rig.Key), 200, body)
				s.Replayed(s.Post(url, body, rig.IsForm, rig.Key), 200, body)
			}
			s.Answered(s.Post(url, rig.FormData("a=7"), rig.IsFormData, rig.Key), 200, rig.FormData("a=7"))
			rig.Equal(t, strings.Contains(s.Refused(s.Post(url, "b=1", rig.IsForm, rig.Key), 400, "bad_lock_key").Detail, "secret"), false)
			s.Logged("secret reason")

			defer func() { rig.Equal(t, strings.Contains(fmt.Sprint(recover()), "another framework"), true) }()
			frameworks["mux"](s.Locker, "/", http.NotFoundHandler(), rig.Lock("{var:a}", fromForm))
		})
	}
}
