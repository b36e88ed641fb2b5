package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

// tlsFiles are named as in redis-cli.
type tlsFiles struct{ authority, cert, key string }

// load adds the files to what the URL says.
func (f tlsFiles) load(t *target) (*tls.Config, error) {
	config := t.urlsTLS().Clone()
	switch {
	case config == nil && f != tlsFiles{}:
		return nil, usagef("-cacert, -cert and -key need a URL that starts with rediss")
	case f.key != "" && f.cert == "":
		return nil, usagef("-key needs -cert")
	case f.cert != "":
		pair, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return nil, usagef("-cert and -key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	if f.authority != "" {
		pem, err := os.ReadFile(f.authority)
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return nil, usagef("-cacert: %w", cmp.Or(err, errors.New("the file has no certificate in PEM")))
		}
	}
	return config, nil
}

// dialerFor accepts a certificate for the URL's host, which a deployment's servers may share, or
// else for the host that is dialled. go-redis would hold every server to the first.
func dialerFor(config *tls.Config) func(ctx context.Context, network, addr string) (net.Conn, error) {
	if config == nil {
		return nil
	}
	own := config.Clone()
	own.ServerName = "" // which has it taken from the address
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		conn, err := (&tls.Dialer{Config: config}).DialContext(ctx, network, addr)
		if errors.As(err, new(x509.HostnameError)) {
			return (&tls.Dialer{Config: own}).DialContext(ctx, network, addr)
		}
		return conn, err
	}
}

// urlsTLS is what the URL says of TLS, or nil.
func (t *target) urlsTLS() *tls.Config {
	switch {
	case t.sentinel != nil:
		return t.sentinel.TLSConfig
	case t.cluster != nil:
		return t.cluster.TLSConfig
	}
	return t.server.TLSConfig
}

// explain adds to a failure under TLS what a Sentinel, or else its master, says to a greeting. go-redis
// goes on trying them until the call's time is over, and then reports only that.
func (t *target) explain(ctx context.Context, failure error) error {
	if t.sentinel == nil || t.tls == nil || !errors.Is(failure, core.ErrUnavailable) {
		return failure
	}
	at := &target{tls: t.tls, server: &redis.Options{Addr: t.sentinel.SentinelAddrs[0], Username: t.sentinel.SentinelUsername, Password: t.sentinel.SentinelPassword}}
	err := at.identify(ctx)
	if !errors.Is(err, core.ErrUnavailable) {
		sentinel := at.newClient()
		defer sentinel.Close()
		if master, _ := sentinel.Do(ctx, "sentinel", "get-master-addr-by-name", t.sentinel.MasterName).StringSlice(); len(master) == 2 {
			at.server = &redis.Options{Addr: net.JoinHostPort(master[0], master[1]), Username: t.sentinel.Username, Password: t.sentinel.Password}
			err = at.identify(ctx)
		}
	}
	if !errors.Is(err, core.ErrUnavailable) {
		return failure
	}
	return fmt.Errorf("%w; at a greeting, %s", failure, strings.TrimPrefix(err.Error(), core.ErrUnavailable.Error()+": "))
}

// withDoubtOfTLS adds to a greeting's failure what a hang-up or silence can mean. Redis gives no
// reason to a client that differs from it about TLS.
func (t *target) withDoubtOfTLS(err error) error {
	switch hungUp := errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE); {
	case t.tls == nil && hungUp:
		return fmt.Errorf("%w (a server that wants TLS needs rediss in the URL)", err)
	case hungUp:
		return fmt.Errorf("%w (the server may want another -cert and -key)", err)
	case t.tls != nil && errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("%w (a server without TLS needs redis in the URL)", err)
	}
	return err
}
