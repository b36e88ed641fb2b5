package main

import (
	"context"
	"errors"
	"strconv"

	"github.com/redlatch/redlatch/internal/redistest"
)

// A network is a kind of deployment, and how far it is from its clients.
type network struct {
	launch  func(*site) error
	delayed bool // by 1 ms for each round trip
	name    string
}

var (
	loopback      = network{launchOne, false, "loopback"}
	far           = network{launchOne, true, "far"}
	replicated    = network{launchPair, false, "replicated"}
	cluster       = network{deploy(redistest.ClusterMasters), false, "cluster"}
	farOneAddress = network{deploy(redistest.OneAddress), true, "one address"}
)

// A site is a network that is running.
type site struct {
	closers
	endpoint endpoint
	masters  []*redistest.Server
}

// reach returns the network's site, which lasts until the run ends.
func (r *run) reach(n network) (*site, error) {
	if s := r.sites[n.name]; s != nil {
		return s, nil
	}
	s := &site{}
	r.sites[n.name] = s
	if err := n.launch(s); err != nil || !n.delayed {
		return s, err
	}
	// The proxy is a process of its own, so that it does not queue behind the rivals' goroutines.
	proxy, err := spawn(delayRole, s.endpoint.addr)
	if err != nil {
		return nil, err
	}
	s.onClose(proxy.stop)
	s.endpoint.addr = proxy.addr
	return s, nil
}

func launchOne(s *site) error {
	server, err := redistest.Launch()
	if err == nil {
		s.onClose(server.Close)
		s.endpoint.addr, s.masters = server.Addr, []*redistest.Server{server}
	}
	return err
}

func launchPair(s *site) error {
	if err := launchOne(s); err != nil {
		return err
	}
	replica, err := redistest.Launch("replicaof 127.0.0.1 " + s.masters[0].Port())
	if err != nil {
		return err
	}
	s.onClose(replica.Close)
	return replica.CatchUp(s.masters[0])
}

func deploy(kind string) func(*site) error {
	return func(s *site) error {
		d, err := redistest.LaunchDeployment(kind)
		if err == nil {
			s.onClose(d.Close)
			s.endpoint, s.masters = endpoint{addr: d.Addrs[0], cluster: len(d.Nodes) > 1}, d.Nodes
		}
		return err
	}
}

// empty leaves the site as new. No Locker may outlive that, since it would take it for a loss.
func (s *site) empty() (err error) {
	for _, master := range s.masters {
		err = errors.Join(err, master.Admin.FlushAll(context.Background()).Err())
	}
	return err
}

// spent returns the masters' seconds of processor time so far, and their commands, those in scripts too.
func (s *site) spent() (cpu, commands float64) {
	for _, master := range s.masters {
		all := master.Admin.InfoMap(context.Background(), "cpu", "stats").Val()
		cpu += number(all["CPU"]["used_cpu_user"]) + number(all["CPU"]["used_cpu_sys"])
		commands += number(all["Stats"]["total_commands_processed"])
	}
	return cpu, commands
}

func info(server *redistest.Server, field string) float64 { return number(server.Info(field)) }

func number(text string) float64 {
	value, _ := strconv.ParseFloat(text, 64)
	return value
}
