// Package docs has no code: it checks the manual.
package docs

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// prelude is what a snippet may take for granted.
const prelude = `package snippets

import (
	"bytes"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"connectrpc.com/connect"
	connect2 "connectrpc.com/connect/v2"
	"github.com/gin-gonic/gin"
	"github.com/gofiber/fiber/v3"
	"github.com/gofiber/fiber/v3/middleware/timeout"
	"github.com/labstack/echo/v4"
	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/connectlock"
	connectlock2 "github.com/redlatch/redlatch/connectlock/v2"
	"github.com/redlatch/redlatch/core"
	"github.com/redlatch/redlatch/core/embedded"
	"github.com/redlatch/redlatch/core/otellock"
	"github.com/redlatch/redlatch/echolock"
	"github.com/redlatch/redlatch/fiberlock"
	"github.com/redlatch/redlatch/ginlock"
	"github.com/redlatch/redlatch/httplock"
)

var (
	ctx          context.Context
	rdb          *redis.Client
	locker       *core.Locker
	db           *sql.DB
	t            *testing.T
	r            *gin.Engine
	e            *echo.Echo
	app          *fiber.App
	mux          *http.ServeMux
	handler      gin.HandlerFunc
	authenticate gin.HandlerFunc
	echoHandler  echo.HandlerFunc
	fiberHandler fiber.Handler
	pay          http.Handler
	id           string
	message      []byte
	charge       func(context.Context, string) error
	methods      []string
	httpServer   *http.Server
	_            = fmt.Sprint // whether or not a snippet prints
)
`

func pages(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("*.md")
	texts := map[string]string{}
	for _, path := range append(paths, "../README.md", "../CHANGELOG.md", "../CONTRIBUTING.md", "../bench/README.md", "../examples/wallet/README.md") {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		texts[path] = string(text)
	}
	return texts
}

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

func TestGoSnippetsCompile(t *testing.T) {
	source := prelude // whose imports fail to compile if no snippet is found
	for path, text := range pages(t) {
		for _, at := range goBlock.FindAllStringSubmatchIndex(text, -1) {
			snippet := text[at[2]:at[3]]
			located := fmt.Sprintf("//line %s:%d\n%s\n", path, strings.Count(text[:at[2]], "\n")+1, snippet)
			if strings.HasPrefix(snippet, "package main\n") {
				compile(t, located) // a whole program takes nothing for granted
				continue
			}
			source += "\nfunc _() error {\n" + located + "return nil\n}\n"
		}
	}
	compile(t, source)
}

func compile(t *testing.T, source string) {
	t.Helper()
	file := filepath.Join(t.TempDir(), "snippets.go")
	if err := os.WriteFile(file, []byte(source), 0o600); err != nil {
		t.Fatal(err)
	}
	if out, err := exec.Command("go", "build", "-gcflags=-N -l", "-ldflags=-s", "-o", os.DevNull, file).CombinedOutput(); err != nil {
		t.Errorf("%v\n%s", err, out)
	}
}

func TestLinksLeadSomewhere(t *testing.T) {
	punctuation := regexp.MustCompile(`[^\w\- ]`)
	for path, text := range pages(t) {
		for _, link := range regexp.MustCompile(`\]\(([^:#)]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			target, err := os.ReadFile(filepath.Join(filepath.Dir(path), cmp.Or(link[1], filepath.Base(path))))
			found := err == nil && link[2] == ""
			for line := range strings.Lines(string(target)) {
				anchor := strings.ReplaceAll(strings.TrimSpace(punctuation.ReplaceAllString(strings.ToLower(line), "")), " ", "-")
				found = found || strings.HasPrefix(line, "#") && anchor == link[2]
			}
			if !found {
				t.Errorf("%s: %s leads nowhere", path, link[0])
			}
		}
	}
}
