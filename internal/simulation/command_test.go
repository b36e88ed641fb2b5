package simulation

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// A purpose is what a command is for.
type purpose string

const (
	asking     purpose = "asking"
	renewing   purpose = "renewing"
	freeing    purpose = "freeing"
	fencing    purpose = "fencing"
	waiting    purpose = "waiting" // an attempt takes its mark back, or marks again
	settling   purpose = "settling"
	restoring  purpose = "restoring"
	watching   purpose = "watching"   // the marker's script
	witnessing purpose = "witnessing" // what follows grants in their pipeline
)

// purposes has the script's operations, and the SET that stands for an acquire.
var purposes = map[string]purpose{
	"set": asking, "acquire": asking, "acquireRun": asking, "claim": asking, "read": asking,
	"renew": renewing, "renewShared": renewing, "keep": renewing,
	"release": freeing, "leave": freeing, "unclaim": freeing, "decline": freeing, "store": freeing, "restore": freeing, "serve": freeing,
	"fence":   fencing,
	"suspend": waiting, "resume": waiting, "disclaim": freeing,
	"peek": settling, "forget": settling, "resolve": settling,
	"putBack": restoring, "forgetAgain": restoring,
	"nothing": witnessing,
}

const (
	keyPrefix   = "lock:"
	markerKey   = keyPrefix + "{39296}\x1fm" // in slot 0
	productMark = "result of #"              // a result is this, and the id of its call
	uuidLen     = 36
	ownerMark   = " call-" // a token is a UUID, this, and the id of its call
)

// A command is what can be read off one request to Redis.
type command struct {
	sent    instant
	verb    string
	purpose purpose  // of its first operation; empty if it has none
	words   []string // its operations, and their calls
	names   []string
	keys    []string // other than the lock keys
	tokens  []string
	calls   []int // all whose tokens it carries
	bids    []bid
	asks    []int // the calls for which it acquires or claims
}

// A bid is a command's acquire or claim.
type bid struct {
	token string
	names []string // A run goes on to each of them only if it has the one before.
}

// parseCommand reads a RESP array, none of whose strings has a line break.
func parseCommand(frame string, sent instant) command {
	lines := strings.Split(frame, "\r\n")
	var args []string
	for i := 2; i < len(lines); i += 2 {
		args = append(args, lines[i])
	}
	cmd := command{sent: sent, verb: strings.ToLower(args[0])}
	locks, marker := cmd.readKeys(args)
	cmd.readOperations(args, locks)
	switch {
	case cmd.verb == "info", cmd.verb == "get" && marker:
		cmd.purpose, cmd.words = witnessing, []string{cmd.verb}
	case marker && cmd.purpose == "":
		cmd.purpose, cmd.words = watching, []string{"watch"}
	}
	return cmd
}

// readKeys returns the name of each lock key, of which an operation has one and a run several.
func (c *command) readKeys(args []string) (locks []string, marker bool) {
	for _, arg := range args {
		switch name, isKey := strings.CutPrefix(arg, keyPrefix); {
		case arg == markerKey:
			marker = true
		case !isKey || strings.HasPrefix(name, "wake:"):
		case strings.HasSuffix(name, "\x1fp"): // a probe holds up no call, so its fate excuses nothing
		case strings.HasPrefix(name, "{"):
			c.keys = append(c.keys, arg)
		default:
			locks = append(locks, name)
			if !slices.Contains(c.names, name) {
				c.names = append(c.names, name)
			}
		}
	}
	return locks, marker
}

func (c *command) readOperations(args, locks []string) {
	var current purpose
	var names []string
	for i, arg := range args {
		if purposes[arg] != "" {
			n := min(1, len(locks))
			if arg == "acquireRun" {
				n, _ = strconv.Atoi(args[i+1])
			}
			current, names, locks = purposes[arg], locks[:n], locks[n:]
			c.purpose, c.words = cmp.Or(c.purpose, current), append(c.words, arg)
		} else if id, isToken := callOf(arg); isToken {
			c.tokens, c.calls, c.words = append(c.tokens, arg), append(c.calls, id), append(c.words, fmt.Sprint("#", id))
			if current == asking {
				c.bids, c.asks = append(c.bids, bid{arg, names}), append(c.asks, id)
			}
		}
	}
}

// callOf returns the call that a token belongs to.
func callOf(token string) (id int, ok bool) {
	if len(token) <= uuidLen || !strings.HasPrefix(token[uuidLen:], ownerMark) {
		return 0, false
	}
	id, err := strconv.Atoi(token[uuidLen+len(ownerMark):])
	return id, err == nil
}

func (c command) has(operation string) bool { return slices.Contains(c.words, operation) }

func (c command) String() string { return strings.Join(c.words, " ") }
