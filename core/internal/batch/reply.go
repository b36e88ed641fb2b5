package batch

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

func decode(reply any) (res result) {
	switch reply := reply.(type) {
	case int64:
		res.N = reply
	case string:
		res.Text, res.IsText = reply, true
	case []any:
		for _, item := range reply {
			text, _ := item.(string)
			res.List = append(res.List, text)
		}
	case error:
		res = failure(reply)
		res.Doubt = true // Redis does not roll a script back
	default:
		res.Err, res.Doubt = fmt.Errorf("unexpected reply %v", reply), true
	}
	return res
}

// passing are the refusals that a later attempt may not meet.
var passing = []string{
	"ASK ", "BUSY ", "CLUSTERDOWN", "LOADING", "MASTERDOWN", "MOVED ", "NOREPLICAS", "READONLY", "TRYAGAIN",
	"max number of clients",
}

// failure says of an error whether the attempt may have run, and whether
// another is worth making.
func failure(err error) result {
	res := result{Reply: Reply{Err: err}}
	if refusal, ok := errors.AsType[redis.Error](err); ok {
		res.retry = slices.ContainsFunc(passing, func(code string) bool { return redis.HasErrorPrefix(err, code) })
		if words := strings.Fields(refusal.Error()); len(words) == 3 && words[0] == "ASK" {
			res.askAt = &words[2]
		}
		return res
	}
	netErr, _ := errors.AsType[*net.OpError](err)
	unsent := netErr != nil && netErr.Op == "dial" || errors.Is(err, redis.ErrPoolTimeout)
	res.retry, res.Doubt = !errors.Is(err, redis.ErrClosed), !unsent
	return res
}
