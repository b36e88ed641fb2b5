package redistest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// The kinds of Deployment.
const (
	Standalone = "standalone"
	Sentinel   = "sentinel" // a master, a replica and three sentinels
	Cluster    = "cluster"  // three masters, each with a replica

	// ClusterMasters is a Cluster without the replicas, for measurements.
	ClusterMasters = "cluster-masters"

	// OneAddress stands in for a clustered service behind one address. It is one
	// cluster-enabled server that has every slot, reached by a plain client.
	OneAddress = "one-address"
)

const masterName = "main"

// Target is how a client reaches a Deployment. It can be passed to another
// process as JSON.
type Target struct {
	Kind  string
	Addrs []string
	Via   map[string]string // a proxy to dial in place of a server
}

// Client returns go-redis's own client for the target, with default options.
func (t Target) Client() redis.UniversalClient {
	opts := &redis.UniversalOptions{Addrs: t.Addrs}
	if t.Kind == Sentinel {
		opts.MasterName = masterName
	}
	if t.Via != nil {
		opts.Dialer = func(ctx context.Context, network, addr string) (net.Conn, error) {
			if proxy, ok := t.Via[addr]; ok {
				addr = proxy
			}
			return (&net.Dialer{}).DialContext(ctx, network, addr)
		}
	}
	return redis.NewUniversalClient(opts)
}

// Deployment is a set of running servers.
type Deployment struct {
	Target
	Nodes     []*Server // those that hold data
	sentinels []*Server
}

// Deploy starts a deployment that ends with the test. The lines configure the
// nodes that hold data.
func Deploy(tb testing.TB, kind string, lines ...string) *Deployment {
	tb.Helper()
	Require(tb)
	d, err := LaunchDeployment(kind, lines...)
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(d.Close)
	return d
}

// LaunchDeployment is Deploy for callers that Close it themselves.
func LaunchDeployment(kind string, lines ...string) (*Deployment, error) {
	d := &Deployment{Target: Target{Kind: kind}}
	var err error
	switch kind {
	case Sentinel:
		err = d.launchSentinel(lines)
	case Cluster:
		err = d.launchCluster(6, lines)
	case ClusterMasters:
		err = d.launchCluster(3, lines)
	case OneAddress:
		err = d.launchOneAddress(lines)
	default:
		err = d.launch(&d.Nodes, 1, lines...)
	}
	if err == nil {
		err = d.Settle()
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	entries := d.Nodes
	if kind == Sentinel {
		entries = d.sentinels
	}
	for _, s := range entries {
		d.Addrs = append(d.Addrs, s.Addr)
	}
	return d, nil
}

func (d *Deployment) launch(into *[]*Server, n int, lines ...string) error {
	for range n {
		s, err := Launch(lines...)
		if err != nil {
			return err
		}
		*into = append(*into, s)
	}
	return nil
}

func (d *Deployment) launchSentinel(lines []string) error {
	if err := d.launch(&d.Nodes, 1, lines...); err != nil {
		return err
	}
	master := "127.0.0.1 " + d.Nodes[0].Port()
	if err := d.launch(&d.Nodes, 1, append(lines, "replicaof "+master)...); err != nil {
		return err
	}
	// A sentinel asks for replicas when it starts, and then only every 10 s.
	Poll(func() bool { return d.Nodes[1].Info("master_link_status") == "up" })
	err := d.launch(&d.sentinels, 3,
		"sentinel monitor "+masterName+" "+master+" 2",
		"sentinel down-after-milliseconds "+masterName+" 2000",
		"sentinel failover-timeout "+masterName+" 3000")
	for _, s := range d.sentinels {
		// After a stall of 2 s it would do nothing for 30 s. Redis 6.2 has no such setting.
		s.Admin.Do(context.Background(), "sentinel", "debug", "tilt-period", 2000)
	}
	return err
}

func (d *Deployment) launchCluster(nodes int, lines []string) error {
	ctx := context.Background()
	lines = append(lines, "cluster-enabled yes", "cluster-node-timeout 2000", "cluster-replica-validity-factor 0",
		"cluster-allow-replica-migration no", "repl-ping-replica-period 1")
	if err := d.launch(&d.Nodes, nodes, lines...); err != nil {
		return err
	}
	var err error
	for i, s := range d.Nodes {
		err = errors.Join(err, s.Admin.Do(ctx, "cluster", "set-config-epoch", i+1).Err())
		if i < 3 {
			err = errors.Join(err, s.Admin.ClusterAddSlotsRange(ctx, 16384*i/3, 16384*(i+1)/3-1).Err())
		}
		for _, other := range d.Nodes[:i] {
			err = errors.Join(err, other.Admin.ClusterMeet(ctx, "127.0.0.1", s.Port()).Err())
		}
	}
	for i, s := range d.Nodes[3:] {
		if err == nil && !Poll(func() bool { return s.Admin.ClusterReplicate(ctx, d.Nodes[i].id()).Err() == nil }) {
			err = errors.New("a Cluster node did not become a replica")
		}
	}
	return err
}

func (d *Deployment) launchOneAddress(lines []string) error {
	if err := d.launch(&d.Nodes, 1, append(lines, "cluster-enabled yes")...); err != nil {
		return err
	}
	return d.Nodes[0].Admin.ClusterAddSlotsRange(context.Background(), 0, 16383).Err()
}

func (d *Deployment) sharded() bool { return d.Kind == Cluster || d.Kind == ClusterMasters }

func (s *Server) id() string { return s.Admin.ClusterMyID(context.Background()).Val() }

// Masters returns the nodes that say that they are masters.
func (d *Deployment) Masters() []*Server {
	return slices.DeleteFunc(slices.Clone(d.Nodes), func(s *Server) bool { return s.Info("role") != "master" })
}

// MasterOf returns the master that serves key, in a settled deployment.
func (d *Deployment) MasterOf(key string) *Server {
	for _, s := range d.Masters() {
		if err := s.Admin.Exists(context.Background(), key).Err(); !redis.HasErrorPrefix(err, "MOVED") {
			return s
		}
	}
	return nil
}

// Settle waits until every node is up, each master has its replica, and all
// agree on who is what.
func (d *Deployment) Settle() error {
	var why string
	if !Poll(func() bool { why = d.unsettled(); return why == "" }) {
		return fmt.Errorf("the %s deployment did not settle: %s", d.Kind, why)
	}
	return nil
}

func (d *Deployment) unsettled() string {
	ctx, masters := context.Background(), d.Masters()
	replicas := len(d.Nodes) / 2
	if d.Kind == ClusterMasters {
		replicas = 0
	}
	if len(masters) != len(d.Nodes)-replicas {
		return "wrong number of masters"
	}
	for _, master := range masters {
		if replicas > 0 && !strings.Contains(master.Info("slave0"), "state=online") {
			return "a master has no replica"
		}
	}
	for _, s := range d.Nodes {
		if s.Info("master_link_status") == "down" {
			return "a replica has no link"
		}
		if !d.sharded() && d.Kind != OneAddress {
			continue
		}
		view := s.Admin.ClusterNodes(ctx).Val()
		if !strings.Contains(s.Admin.ClusterInfo(ctx).Val(), "cluster_state:ok") || strings.Count(view, "slave") != replicas || strings.Contains(view, "fail") {
			return view
		}
	}
	return d.sentinelsDiffer(masters)
}

// sentinelsDiffer returns the view of a sentinel that is not up to date, or "".
func (d *Deployment) sentinelsDiffer(masters []*Server) string {
	ctx := context.Background()
	for _, s := range d.sentinels {
		sentinel := redis.NewSentinelClient(&redis.Options{Addr: s.Addr})
		view, replicas := sentinel.Master(ctx, masterName).Val(), sentinel.Replicas(ctx, masterName).Val()
		_ = sentinel.Close()
		if view["port"] != masters[0].Port() || view["flags"] != "master" || view["num-other-sentinels"] != "2" ||
			len(replicas) != 1 || replicas[0]["flags"] != "slave" {
			return fmt.Sprint(view, replicas)
		}
	}
	return ""
}

// ReplicaOf returns the replica of a master, which need not be running.
func (d *Deployment) ReplicaOf(master *Server) (*Server, error) {
	for _, s := range d.Nodes {
		if s != master && s.Info("master_port") == master.Port() {
			return s, nil
		}
	}
	return nil, errors.New("the master has no replica")
}

// SlotOf returns the Cluster slot of key. Other deployments have only slot 0.
func (d *Deployment) SlotOf(key string) (int, error) {
	if !d.sharded() {
		return 0, nil
	}
	slot, err := d.Nodes[0].Admin.ClusterKeySlot(context.Background(), key).Result()
	return int(slot), err
}

// SlotsOf returns the slots that a master serves, in a settled deployment.
func (d *Deployment) SlotsOf(master *Server) (map[int]bool, error) {
	if !d.sharded() {
		return map[int]bool{0: true}, nil
	}
	ranges, err := master.Admin.ClusterSlots(context.Background()).Result() //nolint:staticcheck // Redis 6.2 has no CLUSTER SHARDS
	slots, id := map[int]bool{}, master.id()
	for _, r := range ranges {
		for slot := r.Start; slot <= r.End && r.Nodes[0].ID == id; slot++ {
			slots[slot] = true
		}
	}
	return slots, err
}

// FailOver kills a master, waits until its replica has taken over, and brings it
// back as that one's replica.
func (d *Deployment) FailOver(master *Server) error {
	heir, err := d.ReplicaOf(master)
	if err != nil {
		return err
	}
	master.Kill()
	if err := d.AwaitPromotion(heir); err != nil {
		return err
	}
	return d.Rejoin(master, heir)
}

// AwaitPromotion waits until a replica has taken over.
func (d *Deployment) AwaitPromotion(heir *Server) error {
	if !Poll(func() bool { return d.promoted(heir) }) {
		return errors.New("the replica did not take over")
	}
	return nil
}

// promoted reports whether a replica has taken over, and keeps it fit to. The sentinels pass
// over one whose link has been down for ten times down-after-milliseconds, as a stall can make it.
func (d *Deployment) promoted(heir *Server) bool {
	if down, _ := strconv.Atoi(heir.Info("master_link_down_since_seconds")); down > 15 {
		for _, s := range d.sentinels {
			s.Admin.Do(context.Background(), "sentinel", "set", masterName, "down-after-milliseconds", down*1000/5)
		}
	}
	return heir.Info("role") == "master"
}

// Rejoin brings a killed master back as the replica of its heir.
func (d *Deployment) Rejoin(master, heir *Server) error {
	if d.Kind == Sentinel {
		// Left to the sentinels, it would come back as a second master for 8 s.
		master.args = append(master.args[:1], "--replicaof", "127.0.0.1", heir.Port())
	}
	if err := master.Restart(); err != nil {
		return err
	}
	return d.Settle()
}

// HandOver makes a planned failover. It calls during as soon as the replica has taken
// over, when under Sentinel the old master still takes writes, and returns once that has
// stopped. The deployment has yet to Settle.
func (d *Deployment) HandOver(master *Server, during func()) error {
	ctx := context.Background()
	heir, err := d.ReplicaOf(master)
	if err != nil {
		return err
	}
	asked, command := heir, []any{"cluster", "failover"}
	if d.Kind == Sentinel {
		asked, command = d.sentinels[0], []any{"sentinel", "failover", masterName}
	}
	var again time.Time // either kind gives up if the replica lags
	if !Poll(func() bool {
		if time.Now().After(again) && asked.Admin.Do(ctx, command...).Err() == nil {
			again = time.Now().Add(10 * time.Second)
		}
		return d.promoted(heir)
	}) {
		return errors.New("the replica did not take over")
	}
	during()
	if d.Kind == Sentinel {
		// Once they have told their clients, the sentinels would leave it a master for 8 s more.
		Poll(func() bool { return strings.HasSuffix(asked.Info("master0"), heir.Addr+",slaves=1,sentinels=3") })
		return master.Admin.Do(ctx, "replicaof", "127.0.0.1", heir.Port()).Err()
	}
	return nil
}

// Migrate moves the slot of key to another master. It calls during twice: before
// and after the keys have moved.
func (d *Deployment) Migrate(key string, during func()) error {
	ctx, masters, from := context.Background(), d.Masters(), d.MasterOf(key)
	to := masters[(slices.Index(masters, from)+1)%len(masters)]
	slot := from.Admin.ClusterKeySlot(ctx, key).Val()
	err := errors.Join(
		to.Admin.Do(ctx, "cluster", "setslot", slot, "importing", from.id()).Err(),
		from.Admin.Do(ctx, "cluster", "setslot", slot, "migrating", to.id()).Err())
	during()
	for err == nil {
		var left []string
		if left, err = from.Admin.ClusterGetKeysInSlot(ctx, int(slot), 100).Result(); len(left) == 0 {
			break
		}
		for _, key := range left {
			err = errors.Join(err, from.Admin.Migrate(ctx, "127.0.0.1", to.Port(), key, 0, 5*time.Second).Err())
		}
	}
	during()
	for _, s := range append([]*Server{to, from}, masters...) {
		err = errors.Join(err, s.Admin.Do(ctx, "cluster", "setslot", slot, "node", to.id()).Err())
	}
	return err
}

// Close ends all the servers.
func (d *Deployment) Close() {
	for _, s := range slices.Concat(d.sentinels, d.Nodes) {
		s.Close()
	}
}
