// Package rpclock is what the interceptors of grpclock, connectlock and connectlock/v2 share: their
// options, the calls for a handler, and the [Guard] on which each of them stands.
//
// # Methods and patterns
//
// An interceptor guards the methods that it is given, by their full names as generated, such as
// "/pay.v1.Payments/Charge". Others pass through. It panics at set-up for one that is unknown or
// streams, and for a bad pattern or option.
//
// A pattern has the placeholders {field:a.b}, {header:name} for metadata, and {var:name}; see
// [WithVar]. It has httplock's filters, and gives the same name for the same value, so one lock
// covers a route and a method. In LockAll a * stands for each item of a repeated field, as in
// "sku:{field:items.*.sku}". A field that is not set, as a plain 0 is not, is refused as missing.
//
// A field is a string, bytes, an integer or an enum's known value, by its name in the .proto. Binary
// metadata names nothing.
//
// # Refusals
//
// Each has a google.rpc.ErrorInfo whose domain is [Domain]. Its reason is the code that HTTP gives:
//
//	InvalidArgument  bad_lock_key, bad_request, body_too_large,
//	                 missing_idempotency_key, bad_idempotency_key, idempotency_key_reused
//	Aborted          lock_held, request_in_progress
//	Unavailable      lock_unavailable
//	Internal         outcome_unknown, record_unreadable, misconfigured
//	DataLoss         response_gone
//
// Those of the last two rows stop a gRPC client's own retries.
// Unavailable tells them to wait out a pause, and DataLoss has the original_code.
package rpclock
