package redistest

import (
	"reflect"
	"testing"

	"github.com/redis/go-redis/v9"
)

// SetPipelinePool sets PipelinePoolSize. It skips the test on a go-redis before 9.23, where
// pipelines share the application's pool.
func SetPipelinePool(tb testing.TB, options *redis.Options, size int) {
	tb.Helper()
	field := reflect.ValueOf(options).Elem().FieldByName("PipelinePoolSize")
	if !field.IsValid() {
		tb.Skipf("go-redis %s has no pool for pipelines", redis.Version())
	}
	field.SetInt(int64(size))
}
