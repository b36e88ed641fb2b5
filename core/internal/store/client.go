package store

import (
	"errors"
	"reflect"

	"github.com/redis/go-redis/v9"
)

// A clientKind says where a client sends a command. Locking needs only that a
// command goes where its first key lives, which every kind does. WAIT and SCAN have
// no key, so they need to know more.
type clientKind uint8

const (
	unknown        clientKind = iota // it may route by key, and its nodes are out of reach
	single                           // to one address: a *redis.Client, Sentinel's too, however wrapped
	cluster                          // a bare *redis.ClusterClient, whose nodes can be reached
	wrappedCluster                   // one whose nodes are out of reach
)

func (k clientKind) showsNodes() bool { return k == single || k == cluster }
func (k clientKind) isCluster() bool  { return k == cluster || k == wrappedCluster }

const unknownFix = "; on Cluster give New the *redis.ClusterClient itself, not a wrapper or its AutoPipeline"

var (
	errNil      = errors.New("the Redis client is nil")
	errRing     = errors.New("a Ring moves keys to another shard when one looks down, so two callers could hold one lock")
	errMultiDB  = errors.New("a MultiDBClient switches between independent databases, so two callers could hold one lock")
	errReplicas = errors.New("WithReplicas must send WAIT to a key's own master, and this client does not show its nodes" + unknownFix)

	// ErrCannotScan is the error of Scan on a client that may have nodes out of reach.
	ErrCannotScan = errors.New("List must scan every master, and this client does not show its nodes" + unknownFix) //nolint:staticcheck // List is a name
)

// maxWrappers stops the search in a wrapper that contains itself.
const maxWrappers = 16

// kindOf tells what kind client is, or why it is refused.
//
// A type assertion alone would not do: any struct that embeds a client is a client,
// and so is an AutoPipeliner, and either would smuggle a Ring past it. So this looks
// through such wrappers. It only looks: every command still goes through them.
func kindOf(client redis.UniversalClient) (clientKind, error) {
	v := reflect.ValueOf(client)
	if client == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return unknown, errNil
	}
	for depth := 0; v.IsValid() && depth < maxWrappers; depth, v = depth+1, wrappedBy(v) {
		switch v.Type() {
		case reflect.TypeFor[*redis.Ring]():
			return unknown, errRing
		case reflect.TypeFor[*redis.MultiDBClient]():
			return unknown, errMultiDB
		case reflect.TypeFor[*redis.Client]():
			return single, nil
		case reflect.TypeFor[*redis.ClusterClient]():
			if depth == 0 {
				return cluster, nil
			}
			return wrappedCluster, nil
		}
	}
	return unknown, nil
}

// How likely a field is to be the one that sends its struct's commands.
const (
	noClient       = iota
	namedClient    // as in an AutoPipeliner
	embeddedPart   // it has the commands, and the struct may have the other methods
	embeddedClient // it, or a pointer to it, is a whole client
)

// wrappedBy returns the likeliest field of a struct. It returns the zero Value if
// there is none, or if two are as likely.
func wrappedBy(wrapper reflect.Value) reflect.Value {
	wrapper = reflect.Indirect(wrapper)
	if wrapper.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	best, bestRank := reflect.Value{}, noClient
	for i := range wrapper.NumField() {
		field := wrapper.Field(i)
		rank := rankOf(field.Type(), wrapper.Type().Field(i).Anonymous)
		if field.Kind() == reflect.Interface {
			field = field.Elem()
			if rank == noClient && field.IsValid() {
				rank = rankOf(field.Type(), false)
			}
		}
		if rank > bestRank {
			best, bestRank = field, rank
		} else if rank == bestRank {
			best = reflect.Value{}
		}
	}
	return best
}

func rankOf(t reflect.Type, embedded bool) int {
	client, part := reflect.TypeFor[redis.UniversalClient](), reflect.TypeFor[interface{ Pipeline() redis.Pipeliner }]()
	has := func(methods reflect.Type) bool {
		return t.Implements(methods) || reflect.PointerTo(t).Implements(methods)
	}
	switch {
	case embedded && has(client):
		return embeddedClient
	case embedded && has(part):
		return embeddedPart
	case t.Implements(client):
		return namedClient
	}
	return noClient
}
