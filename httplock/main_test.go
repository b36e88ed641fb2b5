package httplock_test

import (
	"context"
	"testing"

	"github.com/redlatch/redlatch/internal/rig"
)

func TestMain(m *testing.M) { rig.Main(m, roles) }

var bg = context.Background()
