package simulation

import (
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
	"set": asking, "acquire": asking, "claim": asking, "read": asking,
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
	asks    []int // the calls for which it acquires or claims
	calls   []int // all whose tokens it carries
}

// parseCommand reads a RESP array, none of whose strings has a line break.
func parseCommand(frame string, sent instant) command {
	lines := strings.Split(frame, "\r\n")
	cmd := command{sent: sent, verb: strings.ToLower(lines[2])}
	var current purpose
	marker := false
	for i := 2; i < len(lines); i += 2 {
		arg := lines[i]
		name, isKey := strings.CutPrefix(arg, keyPrefix)
		switch id, isToken := callOf(arg); {
		case purposes[arg] != "":
			current = purposes[arg]
			cmd.words = append(cmd.words, arg)
			if cmd.purpose == "" {
				cmd.purpose = current
			}
		case isToken:
			cmd.tokens, cmd.calls = append(cmd.tokens, arg), append(cmd.calls, id)
			cmd.words = append(cmd.words, fmt.Sprint("#", id))
			if current == asking {
				cmd.asks = append(cmd.asks, id)
			}
		case arg == markerKey:
			marker = true
		case isKey && strings.HasSuffix(name, "\x1fp"): // a probe holds up no call, so its fate excuses nothing
		case isKey && strings.HasPrefix(name, "{"):
			cmd.keys = append(cmd.keys, arg)
		case isKey && !strings.HasPrefix(name, "wake:") && !slices.Contains(cmd.names, name):
			cmd.names = append(cmd.names, name)
		}
	}
	switch {
	case cmd.verb == "info", cmd.verb == "get" && marker:
		cmd.purpose, cmd.words = witnessing, []string{cmd.verb}
	case marker && cmd.purpose == "":
		cmd.purpose, cmd.words = watching, []string{"watch"}
	}
	return cmd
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
