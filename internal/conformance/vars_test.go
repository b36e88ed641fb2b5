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
			s := realSite(t, framework)
			s.answered(s.post(s.serve("/p", s.tellName, lock("l:{var:a}", fromForm))+"/p", "a=5", isForm), 200, "l:5")

			url := s.serve("/p", echoBody, idempotent("s:{var:a}", fromForm)) + "/p"
			for _, body := range []string{"a=5", "a=6"} {
				s.answered(s.post(url, body, isForm, key), 200, body)
				s.replayed(s.post(url, body, isForm, key), 200, body)
			}
			s.answered(s.post(url, formData("a=7"), isFormData, key), 200, formData("a=7"))
			equal(t, strings.Contains(s.refused(s.post(url, "b=1", isForm, key), 400, "bad_lock_key").Detail, "secret"), false)
			s.logged("secret reason")

			defer func() { equal(t, strings.Contains(fmt.Sprint(recover()), "another framework"), true) }()
			frameworks["mux"](s.locker, "/", http.NotFoundHandler(), lock("{var:a}", fromForm))
		})
	}
}
