package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/redlatch/redlatch/core"
)

// helloTimeout is the library's default bound on an exchange with Redis.
const helloTimeout = 2 * time.Second

// ignoredOptions may be in a URL that a service uses too. The command has no use for its
// pool sizes and retries, and acts only on what masters say.
var ignoredOptions = []string{
	"pool_size", "min_idle_conns", "max_idle_conns", "max_active_conns", "max_concurrent_dials", "max_retries", "idle_timeout", "max_conn_age",
	"read_only", "replica_only", "route_by_latency", "route_randomly", "use_disconnected_replicas",
}

// A target is the deployment that a URL names. Exactly one of its options is set.
type target struct {
	url      string
	server   *redis.Options
	sentinel *redis.FailoverOptions
	cluster  *redis.ClusterOptions

	tls *tls.Config // for rediss://
}

// parseTarget quotes no part of the URL in its errors: a password with an unescaped
// character can be taken for any other part.
func parseTarget(text string) (*target, error) {
	if text == "" {
		return nil, usagef("set -url or REDIS_URL, such as redis://localhost:6379")
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Opaque != "" || strings.Contains(text, "#") || strings.Contains(parsed.Path, "@") {
		return nil, errMalformedURL
	}
	query, err := url.ParseQuery(parsed.RawQuery)
	if err != nil {
		return nil, errMalformedURL
	}
	if err := checkAddress(parsed, query); err != nil {
		return nil, err
	}
	for _, name := range ignoredOptions {
		query.Del(name)
	}
	if parsed.Scheme != "rediss" {
		query.Del("skip_verify")
	}
	parsed.RawQuery = query.Encode()

	t := &target{url: parsed.String()}
	switch {
	case query.Get("master_name") != "":
		t.sentinel, err = redis.ParseFailoverURL(t.url)
	case query.Has("addr") || query.Has("max_redirects"):
		return t, t.asCluster()
	default:
		t.server, err = redis.ParseURL(t.url)
	}
	return t, badURL(err)
}

// checkAddress refuses what go-redis would take for localhost, or for database 0.
func checkAddress(parsed *url.URL, query url.Values) error {
	_, badPort := strconv.ParseUint(cmp.Or(parsed.Port(), "6379"), 10, 16)
	switch {
	case parsed.Hostname() == "" && strings.HasPrefix(parsed.Scheme, "redis"):
		return usagef("bad URL: it has no host")
	case badPort != nil:
		return usagef("bad URL: invalid port")
	case strings.HasPrefix(query.Get("db"), "-") || parsed.Scheme != "unix" && strings.Contains(parsed.Path, "-"):
		return usagef("bad URL: invalid database number")
	}
	return nil
}

var errMalformedURL = usagef("bad URL: want a scheme of redis, rediss or unix, and a password's special characters written as %%XX")

// badURL keeps of go-redis's error, "redis: what is wrong: the text", only what is wrong.
func badURL(err error) error {
	if err == nil {
		return nil
	}
	what, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "redis: "), ":")
	return usagef("bad URL: %s", what)
}

func (t *target) asCluster() (err error) {
	// go-redis would drop a database's number without a word.
	parsed, _ := url.Parse(t.url)
	query := parsed.Query()
	if strings.Trim(parsed.Path+query.Get("db"), "/0") != "" {
		return usagef("bad URL: a Cluster has only database 0")
	}
	query.Del("db")
	parsed.RawQuery, t.server = query.Encode(), nil
	t.cluster, err = redis.ParseClusterURL(parsed.String())
	return badURL(err)
}

// identify asks a lone address what it is. A client for one server would see only a part of a
// Cluster's keys, and list those as if they were all.
func (t *target) identify(ctx context.Context) error {
	if t.server == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, helloTimeout)
	defer cancel()
	options := *t.server
	options.DialerRetries = 1 // leaves time to report why a dial failed
	client := (&target{server: &options, tls: t.tls}).newClient()
	defer client.Close()

	// No ACL forbids HELLO. A proxy may refuse it, but not the PING, as a Redis in trouble does.
	pipe, hello := client.Pipeline(), redis.NewMapStringInterfaceCmd(ctx, "hello")
	_ = pipe.Process(ctx, hello) // only queues it
	ping := pipe.Ping(ctx)
	_, err := pipe.Exec(ctx)
	switch mode := hello.Val()["mode"]; {
	case mode == nil && ping.Val() != "PONG":
		return fmt.Errorf("%w: %w", core.ErrUnavailable, t.withDoubtOfTLS(cmp.Or(ping.Err(), err)))
	case mode == "cluster" || mode == nil && hasSlots(ctx, client):
		return t.asCluster()
	case mode == "sentinel":
		return usagef("bad URL: that is a Sentinel, so add ?master_name= and the master's name")
	}
	return nil
}

func hasSlots(ctx context.Context, client redis.UniversalClient) bool {
	slots, _ := client.Do(ctx, "cluster", "slots").Slice()
	return len(slots) > 0
}

func (t *target) newClient() redis.UniversalClient {
	switch {
	case t.sentinel != nil:
		options := *t.sentinel
		options.ContextTimeoutEnabled, options.Dialer = true, dialerFor(t.tls)
		return redis.NewFailoverClient(&options)
	case t.cluster != nil:
		options := *t.cluster
		options.ContextTimeoutEnabled, options.Dialer = true, dialerFor(t.tls)
		return redis.NewClusterClient(&options)
	}
	options := *t.server
	options.ContextTimeoutEnabled, options.Dialer = true, dialerFor(t.tls)
	return redis.NewClient(&options)
}
