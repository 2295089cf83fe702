// Package gke fakes the parts of GKE and Compute Engine that manage a cluster's machines. The fake cluster has two node
// pools, old and new, each with a managed instance group in every zone.
package gke

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/rsa"
	"fmt"
	"net/http/httptest"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/kubelet"
)

// The names of the fake's resources. The node pools' names equal the values of the lab's node label "pool".
const (
	projectID   = "lab-project"
	location    = "lab-region"
	clusterName = "lab"
	OldPool     = "old"
	NewPool     = "new"
)

// Machines is the part of *cloud.Cloud that the fake uses.
type Machines interface {
	// AddNamed must call Server.CustomizeMachine.
	AddNamed(ctx context.Context, name, zone, role string) error
	Remove(ctx context.Context, name string) error
	State(name, providerID string) cloud.State
	DrainAndDestroy(ctx context.Context, name string, limit time.Duration) (bool, error)
}

// Options configure the fake cluster.
type Options struct {
	Dir   string   // the folder for the key file
	Zones []string // the zones of both pools
	Role  string   // the value of cloud.RoleLabel on new machines; default cloud.BrokerRole
}

// Pool has the settings of a node pool that a test can change.
type Pool struct {
	Status                               string
	AutoUpgrade, AutoRepair, Autoscaling bool
}

// Server is the fake GKE. Pass it as lab.Options.Vendor, and then call Attach with the lab's cloud.
type Server struct {
	// Calls are recorded under the names of API methods, such as "createInstances".
	cloud.CallRecorder
	URL string

	options Options
	http    *httptest.Server
	key     *rsa.PublicKey
	token   string

	// requestMu serializes requests. Unlike mu, it stays locked while the fake adds or removes a machine. mu cannot
	// stay locked then, because adding a machine calls back into CustomizeMachine.
	requestMu sync.Mutex

	mu         sync.Mutex
	machines   Machines
	pools      map[string]*Pool
	groups     []*group
	operations []*operation
	faults     faults
}

// Start serves on loopback until Close.
func Start(options Options) (*Server, error) {
	options.Role = cmp.Or(options.Role, cloud.BrokerRole)
	s := &Server{options: options, token: "ya29." + rand.Text(), pools: map[string]*Pool{}, faults: newFaults()}
	for _, pool := range []string{OldPool, NewPool} {
		s.pools[pool] = &Pool{Status: "RUNNING", AutoUpgrade: true, AutoRepair: true}
		for i, zone := range options.Zones {
			s.groups = append(s.groups, &group{pool: pool, zone: zone, baseName: fmt.Sprintf("gke-%s-%s-%08x", clusterName, pool, 0x5eed0000+i)})
		}
	}
	s.http = httptest.NewServer(s.routes())
	s.URL = s.http.URL
	if err := s.writeKey(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close stops the server.
func (s *Server) Close() { s.http.Close() }

// Attach sets the cloud that runs the machines. It must be called before the first request.
func (s *Server) Attach(machines Machines) { s.locked(func() { s.machines = machines }) }

// CustomizeMachine implements cloud.Vendor. It gives a machine Google Cloud's provider id and node pool label. If the
// lab created the machine directly, CustomizeMachine also adds it to the instance group of its node pool and zone.
func (s *Server) CustomizeMachine(machine *kubelet.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	zone := machine.Labels[corev1.LabelTopologyZone]
	machine.ProviderID = fmt.Sprintf("gce://%s/%s/%s", projectID, zone, machine.Name)
	g, vm := s.findInstance(machine.Name)
	if g == nil {
		g = s.group(machine.Labels["pool"], zone)
		if g == nil {
			panic("the GKE fake's Options.Zones does not include " + zone)
		}
		vm = g.add(machine.Name)
	}
	vm.action, vm.created, vm.lastError = actionNone, time.Now(), nil
	machine.Labels["cloud.google.com/gke-nodepool"] = g.pool
}

// Provider returns an entry for `providers` in the worker's configuration, as one line of YAML.
func (s *Server) Provider() string {
	return fmt.Sprintf("{gke: {project: %s, location: %s, cluster: %s, newPool: %s, computeEndpoint: %[5]q, containerEndpoint: %[5]q}}",
		projectID, location, clusterName, NewPool, s.URL)
}

// Env returns the environment variables, as NAME=value, that give a worker its credentials. The variables also direct
// any request for the metadata service to this server.
func (s *Server) Env() []string {
	return []string{"GOOGLE_APPLICATION_CREDENTIALS=" + s.keyFile(), "GCE_METADATA_HOST=" + s.http.Listener.Addr().String()}
}

func (s *Server) keyFile() string { return filepath.Join(s.options.Dir, "gke-key.json") }

// ChangePool changes a pool's settings.
func (s *Server) ChangePool(name string, change func(*Pool)) {
	s.locked(func() { change(s.pools[name]) })
}

// Size returns the target size of a node pool's instance group in a zone.
func (s *Server) Size(pool, zone string) (size int) {
	s.locked(func() { size = s.group(pool, zone).targetSize() })
	return size
}

// UpgradeNode imitates the way that GKE upgrades one node by itself. It adds a machine to the node's instance group,
// drains the node for at most the time limit, and destroys the node. It reports whether the drain finished in time.
func (s *Server) UpgradeNode(ctx context.Context, name string, limit time.Duration) (drained bool, err error) {
	s.mu.Lock()
	g, vm := s.findInstance(name)
	if g == nil {
		s.mu.Unlock()
		return false, fmt.Errorf("no node pool has a machine named %q", name)
	}
	g.add(g.baseName + "-" + name)
	vm.draining = true
	machines := s.machines
	s.mu.Unlock()

	s.requestMu.Lock()
	s.reconcile(ctx)
	s.requestMu.Unlock()
	if drained, err = machines.DrainAndDestroy(ctx, name, limit); err == nil {
		s.locked(func() { g.remove(name) })
	}
	return drained, err
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}
