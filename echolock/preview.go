package echolock

import (
	"maps"
	"reflect"
	"slices"

	"github.com/labstack/echo/v4"
)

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

// runHooksEarly runs the Before hooks of response now, and not again. They change the
// real header, which waits for the real answer, and the preview gets the same changes.
func runHooksEarly(c echo.Context, response, preview *echo.Response) {
	writer, status, header := response.Writer, response.Status, response.Header()
	before, asked := header.Clone(), preview.Status
	response.Writer = headerOnly{writer}
	c.SetResponse(response)
	response.WriteHeader(asked)
	c.SetResponse(preview)

	preview.Status = response.Status
	maps.DeleteFunc(preview.Header(), func(name string, _ []string) bool { return before[name] != nil && header[name] == nil })
	for name, values := range header {
		if !slices.Equal(values, before[name]) {
			preview.Header()[name] = slices.Clone(values)
		}
	}

	// Hooks cannot be removed, so the Response starts afresh. The spent one leads
	// nowhere, and is written to for the sake of its After hooks.
	spent := *response
	*response = *echo.NewResponse(writer, c.Echo())
	response.Status = status
	response.Before(func() {
		if response.Status == asked {
			response.Status = spent.Status
		}
	})
	response.After(func() { _, _ = spent.Write(nil) })
}
