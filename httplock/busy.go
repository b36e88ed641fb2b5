package httplock

import (
	"errors"
	"fmt"
	"net/http"
)

// errNoBudget is what a hook gets from a body that there is no room to keep.
var errNoBudget = errors.New("redlatch: the budget for request bodies is used up")

// starved reports whether the body was needed and the budget had no room for it.
// Whatever a hook has made of that must not count: the answer is serverBusy.
func (q *request) starved() bool { return q.body != nil && q.body.starved }

// serverBusy returns the refusal of a body that the budget has no room for.
func (q *request) serverBusy() *Problem {
	q.logRarely(&q.budget.busyLog, "redlatch: no room to buffer request bodies; answering 503",
		fmt.Errorf("the budget of %d bytes is used up (see WithBodyBudget)", q.budget.limit))
	return problem(http.StatusServiceUnavailable, "server_busy", "The server has no room for the body now. The request was not run.")
}
