package fiberlock

import (
	"bytes"
	"net/http"
	"net/url"
	"strings"

	"github.com/gofiber/fiber/v3"
	"github.com/valyala/fasthttp"
)

// copyRequest returns the request as net/http would have it, but for the body. Every string
// is a copy: Fiber's own change when the next request reuses their buffers.
func copyRequest(c fiber.Ctx) *http.Request {
	// To read a query's arguments or the cookies has fasthttp spell them anew, so it is done on copies.
	from := fasthttp.AcquireRequest()
	defer fasthttp.ReleaseRequest(from)
	c.Request().Header.CopyTo(&from.Header)
	uri := fasthttp.AcquireURI()
	defer fasthttp.ReleaseURI(uri)
	c.Request().URI().CopyTo(uri)

	r := &http.Request{
		Method: strings.Clone(c.Method()), URL: copyURL(uri), RequestURI: string(from.Header.RequestURI()),
		Proto: string(from.Header.Protocol()), Header: http.Header{}, Host: string(uri.Host()),
		RemoteAddr: c.RequestCtx().RemoteAddr().String(), TLS: c.RequestCtx().TLSConnectionState(),
	}
	r.ProtoMajor, r.ProtoMinor, _ = http.ParseHTTPVersion(r.Proto)
	for name, value := range from.Header.All() {
		r.Header.Add(string(name), string(value))
	}
	if sent := r.Header.Get("Host"); strings.EqualFold(sent, r.Host) { // the URI's is in lower case
		r.Host = sent
	}
	r.Header.Del("Host")
	return r
}

func copyURL(from *fasthttp.URI) *url.URL {
	sent := string(from.PathOriginal())
	u := &url.URL{Path: sent, RawQuery: rawQuery(from)}
	if decoded, err := url.PathUnescape(sent); err == nil { // Fiber serves the others too
		u.Path = decoded
		if u.EscapedPath() != sent {
			u.RawPath = sent
		}
	}
	return u
}

// rawQuery returns the query as it was sent, unless earlier middleware has changed the
// arguments that the handler will read.
func rawQuery(from *fasthttp.URI) string {
	var sent fasthttp.Args
	sent.ParseBytes(from.QueryString())
	if current := from.QueryArgs().QueryString(); !bytes.Equal(current, sent.QueryString()) {
		return string(current)
	}
	return string(from.QueryString())
}
