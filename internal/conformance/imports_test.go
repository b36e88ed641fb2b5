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
	const grpc, connect, connect2 = "google.golang.org/grpc", "connectrpc.com/connect\n", "connectrpc.com/connect/v2"
	const protobuf, httplock = "google.golang.org/protobuf", "github.com/redlatch/redlatch/httplock"
	for pkg, banned := range map[string][]string{
		"core":           {gin, echo, fiber, fasthttp, protobuf, grpc, connect, connect2, httplock},
		"httplock":       {gin, echo, fiber, fasthttp, protobuf, grpc, connect, connect2},
		"cmd/redlatch":   {gin, echo, fiber, fasthttp, grpc, connect, connect2}, // an RPC's answer is in protobuf
		"ginlock":        {echo, fiber, fasthttp, grpc, connect, connect2},      // Gin has protobuf
		"echolock":       {gin, echo + "v5", fiber, fasthttp, protobuf, grpc, connect, connect2},
		"echolock/v5":    {gin, echo + "v4", fiber, fasthttp, protobuf, grpc, connect, connect2},
		"fiberlock":      {gin, echo, protobuf, grpc, connect, connect2},
		"rpclock":        {gin, echo, fiber, fasthttp, grpc, connect, connect2, httplock},
		"grpclock":       {gin, echo, fiber, fasthttp, connect, connect2, httplock},
		"connectlock":    {gin, echo, fiber, fasthttp, grpc, connect2, httplock},
		"connectlock/v2": {gin, echo, fiber, fasthttp, grpc, connect, httplock},
	} {
		deps, err := exec.Command("go", "list", "-deps", "../../"+pkg).CombinedOutput()
		if err != nil || !strings.Contains(string(deps), "go-redis") {
			t.Fatalf("go list: %v\n%s", err, deps)
		}
		for _, prefix := range append(banned, miniredis, otel) {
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
