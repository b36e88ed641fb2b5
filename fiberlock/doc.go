// Package fiberlock puts a Redis lock, or idempotency, on a Fiber v3 route:
//
//	app.Post("/stock/:sku", fiberlock.Lock(locker, "stock:{sku}"), reserve)
//
// Patterns, options and answers are those of [httplock]. Handlers find the lock
// in c.Context(), not in c, and that context ends if the lock is lost.
//
// Fiber does not tell of a client's hang-up, so a request that waits stays in the queue. A
// body that is streamed, as by SendStream, SendStreamWriter or SendFile, keeps the lock
// until it is sent, and is never replayed. Fiber's timeout middleware belongs around the
// outermost of these middlewares, not around the handler:
//
//	app.Post("/stock/:sku", timeout.New(fiberlock.Lock(locker, "stock:{sku}"), config), reserve)
//
// A retry of a request that timed out gets outcome_unknown, or 410 after Keep. To have a late response
// stored, only set a deadline, with c.SetContext, and write the response instead of returning an error.
//
// # Responses
//
//   - A stream keeps the lock until it is sent, or has gone unread for a minute. If one of unknown length
//     is cut, its writer may still be running, so the lock lasts for one more TTL. The sse middleware and a
//     mounted net/http handler that flushes stream too. A hijack's function runs outside the lock.
//   - ErrorHandler is called one extra time, to store an error's response, and what that does to the
//     response and to c.Locals is undone. A stream that it sets is closed unread, so have an error carry
//     bytes and no upstream's body.
//   - Fiber does not show when a response began. After Keep, any body of a cancelled handler is stored, so
//     return an error rather than half of one.
//   - c.End sends the response before it is stored. After an End that fails, or a c.Drop with no response,
//     the outcome is unknown. Behind a listener that wraps its connections, other than for TLS, neither is
//     noticed.
//   - A replay of another framework's record has no trailers and no guessed Content-Type.
//
// # Requests
//
//   - Under app.Use only the prefix's own parameters exist, an ErrNotFound counts as the router's so that a
//     retry runs, and RestartRouting has a request wait for itself. Put the middleware on the routes.
//   - Fiber parses a multipart form in advance, so WithFingerprint gets its parts in the order of their
//     names, with a new boundary. Only files keep their headers, so a retry of a request that another
//     framework served may get 422.
//   - Names come from the body as it was sent, so a compressed one is refused. Bind takes SKU or sku[] for
//     sku, so a query or cookie with such a variant is ambiguous.
//   - Hostname is in lower case, and {header:Host} is not. With UnescapePath, Fiber 3.1 reads a "+" in a
//     path as a space, and so does the name.
//   - Each middleware that needs the body makes its own copy. With StreamRequestBody it is put back whole,
//     so if a WithSkip reads one, all of it is in memory.
//   - A mounted net/http handler gets the lock's context only through adaptor.HTTPHandlerWithContext and
//     adaptor.LocalContextFromHTTPRequest.
package fiberlock
