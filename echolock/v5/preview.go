package echolock

import (
	"maps"
	"net/http"
	"reflect"
	"slices"

	"github.com/labstack/echo/v5"
)

func (x *exchange) PreviewError(w http.ResponseWriter, stores func(int) bool, sent func(int)) bool {
	actual := x.c.Response()
	defer x.c.SetResponse(actual)
	preview := x.respondTo(w)
	preview.Before(func() {
		// An error that is not stored may yet be translated, so its hooks wait.
		if !stores(preview.Status) {
			return
		}
		for _, response := range x.hooked {
			if !response.Committed {
				runHooksEarly(x.c, response, preview)
			}
		}
	})
	// What this call sets is undone, or the real one could take the error for handled.
	defer restore(x.c, stored(x.c))
	x.c.Echo().HTTPErrorHandler(x.c, x.err)
	if response := responseIn(actual); response != nil {
		response.Before(func() { sent(response.Status) })
	}
	return true
}

// stored returns all that c.Get can give. Echo has no call that lists the keys.
func stored(c *echo.Context) map[string]any {
	values := map[string]any{}
	if store := reflect.ValueOf(c).Elem().FieldByName("store"); store.Kind() == reflect.Map {
		for _, key := range store.MapKeys() {
			values[key.String()] = c.Get(key.String())
		}
	}
	return values
}

func restore(c *echo.Context, before map[string]any) {
	for key := range stored(c) {
		c.Set(key, before[key])
	}
}

// runHooksEarly runs the Before hooks of response now, and not again. They change the
// real header, which waits for the real answer, and the preview gets the same changes.
func runHooksEarly(c *echo.Context, response, preview *echo.Response) {
	writer, status, header := response.ResponseWriter, response.Status, response.Header()
	before, asked, current := header.Clone(), preview.Status, c.Response()
	response.ResponseWriter = headerOnly{writer}
	c.SetResponse(response)
	response.WriteHeader(asked)
	c.SetResponse(current)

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
	*response = *echo.NewResponse(writer, c.Logger())
	response.Status = status
	response.Before(func() {
		if response.Status == asked {
			response.Status = spent.Status
		}
	})
	response.After(func() { _, _ = spent.Write(nil) })
}
