package echolock

import (
	"net/http"
	"reflect"

	"github.com/labstack/echo/v5"
)

func (x *exchange) PreviewError(w http.ResponseWriter, _ func(int) bool, sent func(int)) bool {
	actual := x.c.Response()
	defer x.c.SetResponse(actual)
	x.respondTo(w)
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
