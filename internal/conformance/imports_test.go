package conformance

import (
	"os/exec"
	"strings"
	"testing"
)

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
