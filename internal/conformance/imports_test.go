package conformance

import (
	"os/exec"
	"strings"
	"testing"
)

// An adapter that needed more than the public API could not be written elsewhere.
func TestAdaptersImportOnlyPublicPackages(t *testing.T) {
	t.Parallel()
	for _, pkg := range []string{"ginlock", "echolock"} {
		imports, err := exec.Command("go", "list", "-f", "{{.Imports}}", "../../"+pkg).CombinedOutput()
		if err != nil || !strings.Contains(string(imports), "redlatch/httplock") || strings.Contains(string(imports), "/internal/") {
			t.Errorf("%s imports %s: %v", pkg, imports, err)
		}
	}
}

func TestPackagesLinkOnlyWhatTheyNeed(t *testing.T) {
	t.Parallel()
	const gin, echo, miniredis, otel = "github.com/gin-gonic/", "github.com/labstack/", "github.com/alicebob/", "go.opentelemetry.io/"
	for pkg, banned := range map[string][]string{
		"core":     {gin, echo, miniredis, otel, "github.com/redlatch/redlatch/httplock"},
		"httplock": {gin, echo, miniredis, otel},
		"ginlock":  {echo, miniredis, otel},
		"echolock": {gin, miniredis, otel},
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
