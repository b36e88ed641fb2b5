package batch

import (
	"go/version"

	"github.com/redis/go-redis/v9"
)

// OldClient says that go-redis is older than 9.24, and so has these faults:
//
//   - WithTimeout gives a client without the hooks. A ping on that would pass an open circuit
//     breaker, and report Redis as back.
//   - A pipeline's commands are not told that Redis has refused their connection's set-up.
//   - After a maintenance notification two callers can share a connection, and read each
//     other's replies.
var OldClient = version.Compare("go"+redis.Version(), "go9.24") < 0
