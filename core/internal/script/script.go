// Package script holds the Lua that runs in Redis. The files are one script;
// each operation's header names its keys, arguments and replies. None breaks
// exclusion if it runs twice, or late. But a late acquire or claim can leave a grant
// or a mark that nobody wants, which core's giveback.go takes back.
package script

import (
	"embed"
	"fmt"
	"strings"
	"time"
)

// Life is how long a waiting Locker counts as alive after its last call on a
// name. A lock handed to one of its waiters is leased for no longer.
const Life = 2500 * time.Millisecond

// LargeRecord is the size above which a claim returns only the start of a record. So
// a whole batch of claims brings back a few megabytes at most.
const LargeRecord = 16 << 10

// MaxIDs is how many masters' ids are remembered for a failover grace. A Cluster has fewer.
const MaxIDs = 1024

// Scripts of their own, which test what stands behind an address.
const (
	DeleteAll = "return redis.call('DEL', unpack(KEYS))" // returns how many keys it found
	Keyless   = "return 1"
)

//go:embed *.lua
var files embed.FS

var (
	// Source is the whole script.
	Source = assemble("false")

	// SourceWithGrace takes one more argument after all the operations': see grace.lua.
	SourceWithGrace = assemble("table.remove(ARGV)")
)

func assemble(trusted string) string {
	var source strings.Builder
	fmt.Fprintf(&source, "local LIFE, LARGE, MAXIDS, TRUSTED = %d, %d, %d, %s\n", Life.Milliseconds(), LargeRecord, MaxIDs, trusted)
	for _, name := range []string{"recipe", "state", "memory", "grace", "queue", "acquire", "release", "renew", "fence", "record", "once", "settle", "inspect", "main"} {
		text, err := files.ReadFile(name + ".lua")
		if err != nil {
			panic(err)
		}
		source.Write(text)
	}
	return source.String()
}
