// Package aks fakes the parts of Microsoft Entra, AKS and Azure Compute that manage a cluster's machines. The fake
// cluster has a node pool named old, which spans all zones, and one new pool for each zone.
package aks

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/pem"
	"fmt"
	"maps"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/kubelet"
)

// The names of the fake's resources.
const (
	Subscription  = "5eed0000-0000-4000-8000-000000000001"
	ResourceGroup = "Lab"
	clusterName   = "lab"
	OldPool       = "old"

	nodeResourceGroup = "MC_Lab_lab_region"
)

// NewPool returns the name of the node pool that gets a zone's upgraded machines.
func NewPool(zone string) string { return "new" + zoneNumber(zone) }

// zoneNumber returns the zone from a label of the form REGION-ZONE.
func zoneNumber(zone string) string { return zone[strings.LastIndex(zone, "-")+1:] }

// Machines is the part of *cloud.Cloud that the fake uses.
type Machines interface {
	// AddNamed must call Server.CustomizeMachine.
	AddNamed(ctx context.Context, name, zone, role string) error
	Remove(ctx context.Context, name string) error
	State(name, providerID string) cloud.State
}

// Options configure the fake cluster.
type Options struct {
	Dir   string   // the folder for the server's certificate
	Zones []string // as they appear in the nodes' zone label
	Role  string   // the value of cloud.RoleLabel on new machines; default cloud.BrokerRole
}

// Server is the fake AKS. Pass it as lab.Options.Vendor, and then call Attach with the lab's cloud.
type Server struct {
	// Calls are recorded under the names of API methods, such as "agentPools.put".
	cloud.CallRecorder
	URL string

	options       Options
	http          *httptest.Server
	secret, token string

	// requestMu serializes requests. Unlike mu, it stays locked while the fake adds or removes a machine. mu cannot
	// stay locked then, because adding a machine calls back into CustomizeMachine.
	requestMu sync.Mutex

	mu         sync.Mutex
	machines   Machines
	pools      []*pool
	operations map[string]*operation
	drains     []string
	faults     faults
}

// Start serves on loopback until Close.
func Start(options Options) (*Server, error) {
	options.Role = cmp.Or(options.Role, cloud.BrokerRole)
	s := &Server{options: options, secret: rand.Text(), token: rand.Text(), operations: map[string]*operation{}, faults: newFaults()}
	s.pools = []*pool{newPool(OldPool, cloud.OldVersion, options.Zones)}
	for _, zone := range options.Zones {
		s.pools = append(s.pools, newPool(NewPool(zone), cloud.NewVersion, []string{zone}))
	}
	s.http = httptest.NewTLSServer(s.routes())
	s.URL = s.http.URL
	if err := os.WriteFile(s.certificateFile(), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: s.http.Certificate().Raw}), 0o600); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close stops the server.
func (s *Server) Close() { s.http.Close() }

// Attach sets the cloud that runs the machines. It must be called before the first request.
func (s *Server) Attach(machines Machines) { s.locked(func() { s.machines = machines }) }

// CustomizeMachine implements cloud.Vendor. It gives a machine Azure's provider id and node pool label. If the lab
// created the machine directly, CustomizeMachine also adds it to the node pool that matches its labels.
func (s *Server) CustomizeMachine(machine *kubelet.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pool(OldPool)
	if machine.Labels["pool"] != OldPool {
		p = s.pool(NewPool(machine.Labels[corev1.LabelTopologyZone]))
	}
	v := p.findVM(func(v *vm) bool { return v.node() == machine.Name })
	if v == nil {
		v = p.allocate()
		v.name, v.state = machine.Name, succeeded
		p.properties["count"] = float64(len(p.vms))
	}
	// A Node's provider id has the resource group in lower case, while Azure's own ids keep the case.
	machine.ProviderID = "azure://" + strings.Replace(p.vmID(v), nodeResourceGroup, strings.ToLower(nodeResourceGroup), 1)
	machine.Labels["kubernetes.azure.com/agentpool"] = p.name
}

// Provider returns an entry for `providers` in the worker's configuration, as one line of YAML.
func (s *Server) Provider() string {
	var pools []string
	for _, zone := range s.options.Zones {
		pools = append(pools, zone+": "+NewPool(zone))
	}
	return fmt.Sprintf("{aks: {subscription: %q, resourceGroup: %s, cluster: %s, newPools: {%s}, endpoint: %q}}", Subscription,
		ResourceGroup, clusterName, strings.Join(pools, ", "), s.URL)
}

// Env returns the environment variables, as NAME=value, that give a worker its credentials. The variables also disable
// the kinds of credential that contact a metadata service.
func (s *Server) Env() []string {
	return []string{
		"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential", "AZURE_REGIONAL_AUTHORITY_NAME=", "MSAL_FORCE_REGION=",
		"AZURE_AUTHORITY_HOST=" + s.URL, "SSL_CERT_FILE=" + s.certificateFile(),
		"AZURE_TENANT_ID=" + tenantID, "AZURE_CLIENT_ID=" + clientID, "AZURE_CLIENT_SECRET=" + s.secret,
	}
}

func (s *Server) certificateFile() string { return filepath.Join(s.options.Dir, "aks-ca.pem") }

// Set changes a property of a pool. The value must have the type that encoding/json would decode it to.
func (s *Server) Set(pool, property string, value any) {
	s.locked(func() { s.pool(pool).set(property, value) })
}

// Properties returns a pool's properties, as a GET would.
func (s *Server) Properties(pool string) (properties map[string]any) {
	s.locked(func() { properties = maps.Clone(s.pool(pool).properties) })
	return properties
}

// Size returns the number of VMs in a pool.
func (s *Server) Size(pool string) (size int) {
	s.locked(func() { size = len(s.pool(pool).vms) })
	return size
}

// DeletePool removes a pool and its scale set from the API. The lab's machines keep running.
func (s *Server) DeletePool(name string) {
	s.locked(func() { s.pools = slices.DeleteFunc(s.pools, func(p *pool) bool { return p.name == name }) })
}

// Drains describes each accepted request that would have made the real AKS drain a node. The fake records such
// requests, but drains nothing.
func (s *Server) Drains() (drains []string) {
	s.locked(func() { drains = slices.Clone(s.drains) })
	return drains
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}
