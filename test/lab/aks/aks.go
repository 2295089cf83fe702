// Package aks is a stand-in for the parts of Microsoft Entra, AKS and Azure Compute that manage a cluster's machines.
// It has the node pool old, which spans the zones, and a new pool for each zone.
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

// The names of what the stand-in holds.
const (
	Subscription  = "5eed0000-0000-4000-8000-000000000001"
	ResourceGroup = "Lab"
	clusterName   = "lab"
	OldPool       = "old"

	nodeResourceGroup = "MC_Lab_lab_region"
)

// NewPool names the new pool of a zone.
func NewPool(zone string) string { return "new" + zoneNumber(zone) }

// zoneNumber takes a zone label for the region, a hyphen and the zone.
func zoneNumber(zone string) string { return zone[strings.LastIndex(zone, "-")+1:] }

// Machines is what the stand-in needs of *cloud.Cloud.
type Machines interface {
	// AddNamed must call Dress.
	AddNamed(ctx context.Context, name, zone, role string) error
	Remove(ctx context.Context, name string) error
	State(name, providerID string) cloud.State
}

// Options shape the cluster.
type Options struct {
	Dir   string   // for the certificate
	Zones []string // as on the nodes
	Role  string   // of the machines that the pools create; cloud.BrokerRole by default
}

// Server is a cloud.Vendor. Give it to the lab in its options, and then Attach the lab's cloud.
type Server struct {
	// Calls go by the names of API methods, such as "agentPools.put".
	cloud.CallRecorder
	URL string

	options       Options
	http          *httptest.Server
	secret, token string

	// requestMu admits one request at a time. It is held while machines are called, which call Dress.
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

// Attach must come before the first request.
func (s *Server) Attach(machines Machines) { s.locked(func() { s.machines = machines }) }

// CustomizeMachine implements cloud.Vendor. A machine that no pool ordered joins the one of its label and zone.
func (s *Server) CustomizeMachine(machine *kubelet.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p := s.pool(OldPool)
	if machine.Labels["pool"] != OldPool {
		p = s.pool(NewPool(machine.Labels[corev1.LabelTopologyZone]))
	}
	v := p.vm(func(v *vm) bool { return v.node() == machine.Name })
	if v == nil {
		v = p.allocate()
		v.name, v.state = machine.Name, succeeded
		p.properties["count"] = float64(len(p.vms))
	}
	// Kubernetes has the resource group in lower case, and Azure does not.
	machine.ProviderID = "azure://" + strings.Replace(p.vmID(v), nodeResourceGroup, strings.ToLower(nodeResourceGroup), 1)
	machine.Labels["kubernetes.azure.com/agentpool"] = p.name
}

// Provider is an entry for `providers` in the worker's configuration, as YAML on one line.
func (s *Server) Provider() string {
	var pools []string
	for _, zone := range s.options.Zones {
		pools = append(pools, zone+": "+NewPool(zone))
	}
	return fmt.Sprintf("{aks: {subscription: %q, resourceGroup: %s, cluster: %s, newPools: {%s}, endpoint: %q}}", Subscription, ResourceGroup, clusterName, strings.Join(pools, ", "), s.URL)
}

// Env gives a worker its credentials, as NAME=value, and rules out those that ask a metadata service.
func (s *Server) Env() []string {
	return []string{
		"AZURE_TOKEN_CREDENTIALS=EnvironmentCredential", "AZURE_REGIONAL_AUTHORITY_NAME=", "MSAL_FORCE_REGION=",
		"AZURE_AUTHORITY_HOST=" + s.URL, "SSL_CERT_FILE=" + s.certificateFile(),
		"AZURE_TENANT_ID=" + tenantID, "AZURE_CLIENT_ID=" + clientID, "AZURE_CLIENT_SECRET=" + s.secret,
	}
}

func (s *Server) certificateFile() string { return filepath.Join(s.options.Dir, "aks-ca.pem") }

// Set changes one of a pool's properties, to a value as encoding/json would decode it.
func (s *Server) Set(pool, property string, value any) {
	s.locked(func() { s.pool(pool).set(property, value) })
}

// Properties are a pool's, as a GET would give them.
func (s *Server) Properties(pool string) (properties map[string]any) {
	s.locked(func() { properties = maps.Clone(s.pool(pool).properties) })
	return properties
}

// Size counts a pool's VMs.
func (s *Server) Size(pool string) (size int) {
	s.locked(func() { size = len(s.pool(pool).vms) })
	return size
}

// DeletePool forgets a pool and its scale set. It leaves the lab's machines alone.
func (s *Server) DeletePool(name string) {
	s.locked(func() { s.pools = slices.DeleteFunc(s.pools, func(p *pool) bool { return p.name == name }) })
}

// Drains lists the accepted writes that would have made AKS drain a node. The stand-in only notes them.
func (s *Server) Drains() (drains []string) {
	s.locked(func() { drains = slices.Clone(s.drains) })
	return drains
}

func (s *Server) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}
