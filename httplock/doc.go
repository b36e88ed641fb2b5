// Package httplock puts a Redis lock, or idempotency, on a net/http route:
//
//	mux.Handle("POST /orders/{id}/pay", httplock.Lock(locker, "order:{id}")(pay))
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
// # Answers
//
// When the middleware does not run the handler, it answers with a [Problem].
//
// # Other frameworks
//
// [Adapter] and [Exchange] are the contract on which those packages stand.
package httplock
