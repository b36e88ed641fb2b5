// Package httplock puts a Redis lock, or idempotency, on a net/http route:
//
//	mux.Handle("POST /stock/{sku}", httplock.Lock(locker, "stock:{sku}")(reserve))
//
// It works with ServeMux and chi. Its patterns, options and answers also serve
// the middlewares of ginlock, echolock, echolock/v5 and fiberlock.
//
// # Patterns
//
// A pattern is text with placeholders, and gives each request a lock name.
//
//	{id}                a route parameter
//	{header:X-Tenant}   a header
//	{query:sku}         a query parameter
//	{cookie:sid}        a cookie
//	{json:from.id}      a string or number in a JSON body
//	{json:items.0.sku}  the same, in an array; in [LockAll], * is each item
//	{form:MessageSid}   a field of a URL-encoded or multipart body
//	{var:user}          from [WithVar], or else the framework's c.Get or c.Locals
//
// Filters make one resource one lock: {id|int}, {id|uuid}, {email|lower}, and
// {header:X-Api-Key|hash} for secrets. Two placeholders need a ":" between
// them. Values are escaped as by [core.Name]. A value that is missing, empty or
// given twice differently is answered with 400.
//
//   - In a cookie %XX is decoded and a space counts as "+", because Gin's handlers read them so.
//   - JSON names match in any letter case, as in encoding/json. In an object, a number and * are names. For
//     a lock, 1042.0 is 1042, up to 40 digits; in a scope or a [Once] key a number is taken as written.
//   - Placeholders that go through one array take their values from one item, and those of different arrays
//     give every combination. An empty array, or an item without the value, gets 400.
//   - A scope and its key may have 1,024 bytes once escaped, so a scope of up to 258 leaves room for any
//     key.
//
// # Ambiguous values
//
// A value that two parsers could read differently gets 400:
//
//   - For query and form: a field of that name with a bare ";" or a bad escape, another value under
//     o[id][x] for o[id], or over 10,000 fields.
//   - For form: another value in the query, or under a name that binders take for it, such as ID or id[]
//     for id. A file, over 1,000 parts, or a URL-encoded body with a method other than POST, PUT or PATCH.
//   - For json: a Content-Type that is not JSON. None, text/plain and curl's form type are accepted if no
//     query or form field has the member's name. For a key or a scope, a value that is not UTF-8 or has
//     U+FFFD, since many ids decode to that.
//   - For json and form: a body that is still compressed.
//
// # Where to mount it
//
//   - With recovery further in, a panic counts as the 500 that it is given, so a webhook runs again.
//   - Refusals and replays have the headers of outer middleware only, so CORS belongs outside.
//   - A redirect from further in is stored, and the request that follows it gets 422.
//   - [Lock] around [Idempotent] works, but a replay then waits for the lock.
//   - Under a router's Use, a request that matches no route is guarded too, since a proxy may serve it. In
//     Gin and Echo it passes if a pattern needs a route parameter. The router's own 404 or 405 leaves its key
//     unused.
//   - A request that would wait for an outer middleware's hold on the same Locker is misconfigured. Shared
//     holds nest, and limited ones up to their limit. One that a handler makes in-process, with a writer of
//     its own, waits or gets 409.
//   - Mounted through Echo's WrapMiddleware or its like for Gin, a handler that seems to write nothing
//     leaves an unknown outcome, and a success that is neither complete JSON nor has a Content-Length gives
//     retries 410. That goes for a Gin or Echo handler that calls a guarded http.Handler by hand too: use
//     WrapH or WrapHandler. Through Fiber's adaptor every request is misconfigured.
//
// # Answers
//
// When the middleware does not run the handler, it answers with a [Problem].
//
// # Whole responses
//
// Only a whole response is replayed. One with a Content-Length is whole if the body has that length, and a
// 204 or 304 always is. Without that header a status from 400 up is whole, and a success is unless the
// handler:
//
//   - reported an error after it began to respond;
//   - set a status from 400 up after that, unless the body is one complete JSON document;
//   - was cancelled, unless the body is complete JSON and was not flushed. After [Keep], it may also be
//     flushed, be empty or have begun after the cancellation.
//
// A handler is cancelled by a deadline of the server's, by the loss of its key's lease or of a [Lock] on
// either side, and by the release of an outer one.
//
// # A Lock inside Idempotent
//
// A request that such a [Lock] refuses has not begun: [Attempt] does not count it, and the key keeps only
// its fingerprint. Each wait costs two more round trips.
//
//   - A handler that does work and then passes its own, unwritten writer to a Lock must call [Keep] first,
//     or lock with core. The Lock's [WithRefusal] must be safe to repeat.
//   - A Lock counts as the handler's own work if it has another writer, as inside http.TimeoutHandler, or
//     is reached after the handler of another Lock has returned. Its refusal then leaves the outcome
//     unknown.
//   - If your code discards the refusal and responds itself, a response with the refusal's status counts as
//     the refusal. So does a failure, silence or an error in Gin's c.Errors, if your WithRefusal set no
//     status. Anything else, such as a fallback's 202, is stored.
//
// # The request body
//
// Functions in options can read a buffered body, and so can the handler after them. A Lock or Once that
// needs no body lets it stream: what a function reads is then gone, and net/http notices no disconnect
// until all is read.
//
// After middleware that has parsed a URL-encoded form, [Idempotent] and {form:...} use its fields; after a
// multipart one, only {form:...} does. Middleware that replaces a body with a shorter one must correct
// r.ContentLength, or leave Content-Encoding set. A body of unknown length that has a Content-Type and no
// bytes is taken for consumed.
//
// A buffer is charged to [WithBodyBudget] as it grows, until the middleware returns. Bodies of up to 512
// bytes are free, one that is only read ahead of a wait may use a quarter of the budget, and nested
// middlewares share one buffer. Not counted are a fingerprint's work, of up to five times its body,
// garbage, and copies that others keep. When a body is refused half read, an HTTP/1 connection is closed,
// and a client that is still sending may see only that.
//
// # Other frameworks
//
// An adapter only translates. It implements [Exchange] for one request, and gets its constructors from an
// [Adapter] of that type; example_adapter_test.go has a whole one. Its Next must:
//
//   - return only when the handler has, since the lock is released then, or else return [Abandoned] or call
//     [Tap.Streams];
//   - give the handler the context from SwapRequest, and send the response through [Tap.Wrap]'s writer;
//   - for an error, call [Tap.NoteError], return [Failed], and render it in PreviewError;
//   - return [Unrouted] for the router's own 404 or 405, and [Bypassed] whenever the response may have gone
//     past that writer.
//
// All middlewares of a request must get the same map from their writer's Header, or else implement
// [Chained]. See also [LooseBinder], [SharedBody] and [RegisterContext].
package httplock
