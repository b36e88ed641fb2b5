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

// Spare is how far below maxmemory records are put back, at most. It leaves room for the buffers
// of the connections that bring them.
const Spare = 512 << 10

// Doubt is added to the number with which a claim is granted if the attempt may follow an unknown outcome.
const Doubt = 1 << 30

// The words that may stand before a call's operations: see state.lua.
const (
	Paused    = "paused"
	Restoring = "restoring"
	Reopened  = "reopened"
)

// Look reads a master's marker, its clock and its INFO, at one moment. Its last key is the marker,
// and any before only routes it. Its arguments are a marker, a new one or "", and the sections of
// INFO. If it finds the first it stores the second, even over maxmemory. It returns strings: the
// marker or "", TIME's two or "", the sections, and why those were refused.
//
// It is sent whole each time, and so has no comments.
//
//go:embed look.lua
var Look string

// Scripts of their own, which test what stands behind an address.
const (
	DeleteAll = "return redis.call('DEL', unpack(KEYS))" // returns how many keys it found
	Keyless   = "return 1"
)

//go:embed *.lua
var files embed.FS

// Source is the whole script.
var Source = assemble()

func assemble() string {
	var source strings.Builder
	fmt.Fprintf(&source, "local LIFE, LARGE, SPARE, DOUBT = %d, %d, %d, %d\n", Life.Milliseconds(), LargeRecord, Spare, Doubt)
	for _, name := range []string{"recipe", "state", "memory", "main"} {
		source.Write(read(name))
	}
	// Each needs only those before it, and is made only for a batch that they have not finished.
	for _, name := range []string{"renew", "fence", "queue", "acquire", "release", "record", "claim", "once", "tick", "inspect", "settle", "putback"} {
		fmt.Fprintf(&source, "%sdo local reply = proceed() if reply then return reply end end\n", read(name))
	}
	return source.String()
}

func read(name string) []byte {
	text, err := files.ReadFile(name + ".lua")
	if err != nil {
		panic(err)
	}
	return text
}
