package echolock

import (
	"net/http"
	"reflect"

	"github.com/labstack/echo/v4"
)

func (x *exchange) PreviewError(w http.ResponseWriter, _ func(int) bool, sent func(int)) bool {
	actual := x.c.Response()
	defer x.c.SetResponse(actual)
	x.respondTo(w)
	c := &rehearsal{Context: original(x.c), before: echo.Map{}}
	defer c.undo()
	c.Error(x.err)
	actual.Before(func() { sent(actual.Status) })
	return true
}

// A rehearsal is the context for the error handler's extra call. What that sets is
// undone, or the real call could take the error for handled.
type rehearsal struct {
	echo.Context
	before echo.Map
}

func (c *rehearsal) Error(err error) { c.Echo().HTTPErrorHandler(err, c) }

func (c *rehearsal) Set(key string, value any) {
	if _, noted := c.before[key]; !noted {
		c.before[key] = c.Get(key)
	}
	c.Context.Set(key, value)
}

func (c *rehearsal) undo() {
	for key, value := range c.before {
		c.Context.Set(key, value)
	}
}

// original returns the context that an application's own embeds. That is the one
// which Echo gives to the error handler.
func original(c echo.Context) echo.Context {
	if v := reflect.Indirect(reflect.ValueOf(c)); v.Kind() == reflect.Struct {
		if field := v.FieldByName("Context"); field.IsValid() {
			if embedded, ok := reflect.TypeAssert[echo.Context](field); ok {
				return original(embedded)
			}
		}
	}
	return c
}
