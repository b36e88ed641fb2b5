package conformance

import (
	"os/exec"
	"strings"
	"testing"
)

// An adapter that needed more than the public API could not be written elsewhere.
func TestAdaptersImportOnlyPublicPackages(t *testing.T) {
	t.Parallel()
	for _, pkg := range []string{"ginlock", "echolock", "echolock/v5", "fiberlock"} {
		imports, err := exec.Command("go", "list", "-f", "{{.Imports}}", "../../"+pkg).CombinedOutput()
		if err != nil || !strings.Contains(string(imports), "redlatch/httplock") || strings.Contains(string(imports), "/internal/") {
			t.Errorf("%s imports %s: %v", pkg, imports, err)
		}
	}
}

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	t.Parallel()
	const gin, echo, fiber, fasthttp = "github.com/gin-gonic/", "github.com/labstack/echo/", "github.com/gofiber/", "github.com/valyala/fasthttp"
	const miniredis, otel = "github.com/alicebob/", "go.opentelemetry.io/"
	for pkg, banned := range map[string][]string{
		"core":        {gin, echo, fiber, fasthttp, miniredis, otel, "github.com/redlatch/redlatch/httplock"},
		"httplock":    {gin, echo, fiber, fasthttp, miniredis, otel},
		"ginlock":     {echo, fiber, fasthttp, miniredis, otel},
		"echolock":    {gin, echo + "v5", fiber, fasthttp, miniredis, otel},
		"echolock/v5": {gin, echo + "v4", fiber, fasthttp, miniredis, otel},
		"fiberlock":   {gin, echo, miniredis, otel},
	} {
		deps, err := exec.Command("go", "list", "-deps", "../../"+pkg).CombinedOutput()
		if err != nil || !strings.Contains(string(deps), "go-redis") {
			t.Fatalf("go list: %v\n%s", err, deps)
		}
		for _, prefix := range banned {
			if strings.Contains(string(deps), "\n"+prefix) {
				t.Errorf("%s links %s", pkg, prefix)
			}
		}
	}
}

func TestFlowImportsNoTransport(t *testing.T) {
	t.Parallel()
	imports, err := exec.Command("go", "list", "-f", "{{.Imports}}", "../flow").CombinedOutput()
	if err != nil || !strings.Contains(string(imports), "redlatch/core") || strings.Contains(string(imports), "http") {
		t.Errorf("flow imports %s: %v", imports, err)
	}
}
