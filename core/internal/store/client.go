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

// wrappedBy returns the client that a struct embeds, or else the only one that it
// has. It returns the zero Value if it cannot tell.
func wrappedBy(wrapper reflect.Value) reflect.Value {
	wrapper = reflect.Indirect(wrapper)
	if wrapper.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	var embedded, named []reflect.Value
	for i := range wrapper.NumField() {
		field := wrapper.Field(i)
		if field.Kind() == reflect.Interface && !field.IsNil() {
			field = field.Elem()
		}
		switch {
		case wrapper.Type().Field(i).Anonymous && hasCommands(field.Type()):
			embedded = append(embedded, field)
		case field.Type().Implements(reflect.TypeFor[redis.UniversalClient]()):
			named = append(named, field)
		}
	}
	switch {
	case len(embedded) == 1:
		return embedded[0]
	case len(embedded) == 0 && len(named) == 1:
		return named[0]
	}
	return reflect.Value{}
}

// hasCommands reports whether an embedded field of this type can be the one that
// sends its wrapper's commands. It need not be a whole client: the wrapper may have
// the other methods, or only a pointer to the field.
func hasCommands(t reflect.Type) bool {
	sender := reflect.TypeFor[interface{ Pipeline() redis.Pipeliner }]()
	return t.Implements(sender) || reflect.PointerTo(t).Implements(sender)
}
