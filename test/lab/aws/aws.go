// Package aws fakes EC2 Auto Scaling, EC2 and EKS. One loopback server speaks their wire formats, and the lab's cloud
// runs the machines.
//
// Each machine is an instance in an Auto Scaling group. The group is named after the machine's role: "broker", or
// "plain" for a node without brokers. Where AWS does not document a behaviour, the fake picks the behaviour that is
// hardest for a client, and a comment says so.
package aws

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/kubelet"
)

// The names of the fake's resources.
const (
	region      = "eu-west-1"
	clusterName = "lab"
	// HookName is the name of the lifecycle hook in the configuration that Server.Config returns.
	HookName  = "decant"
	accessKey = "lab-access-key"
)

// Machines is the part of *cloud.Cloud that the fake uses.
type Machines interface {
	AddNamed(ctx context.Context, name, zone, role string) error
	Remove(ctx context.Context, name string) error
	State(name, providerID string) cloud.State
}

// Options configure the fake.
type Options struct {
	// Managed makes each group the Auto Scaling group of an EKS managed node group.
	Managed bool
	// NameByID names new nodes after their instance ids instead of their private DNS names.
	NameByID bool
	// Hooks are the termination hooks of every group.
	Hooks []Hook
	// Retain keeps an instance running in the state Retained if its lifecycle hook ends with ABANDON.
	Retain bool
}

// Server is the fake AWS. Pass it as lab.Options.Vendor, and then call Attach with the lab's cloud.
type Server struct {
	// Each properly signed call is recorded under the name of its action, such as "LaunchInstances".
	cloud.CallRecorder
	URL string

	options    Options
	secret     string
	http       *httptest.Server
	background sync.WaitGroup

	mu               sync.Mutex
	machines         Machines
	closed           bool
	backgroundErrors []error
	groups           map[string]*group       // by group.shortName
	instances        []*instance             // oldest first
	launches         map[string]launchRecord // by client token
	faults
}

// Start serves until Close.
func Start(options Options) *Server {
	s := &Server{options: options, secret: rand.Text(), groups: map[string]*group{}, launches: map[string]launchRecord{}, faults: newFaults()}
	s.http = httptest.NewServer(http.HandlerFunc(s.serve))
	s.URL = s.http.URL
	return s
}

// Attach sets the cloud that runs the instances' machines. It must be called before the first request.
func (s *Server) Attach(machines Machines) { s.locked(func() { s.machines = machines }) }

// Close stops the server, and waits for the launches and terminations that are running in the background. It returns
// the errors of all background launches and terminations. Call it before the lab goes down.
func (s *Server) Close() error {
	s.http.Close()
	s.locked(func() { s.closed = true })
	s.background.Wait()
	return errors.Join(s.backgroundErrors...)
}

// CustomizeMachine implements cloud.Vendor. It gives a machine AWS's provider id and labels. If the lab created the
// machine directly, CustomizeMachine also adds it to the Auto Scaling group that is named after its role.
func (s *Server) CustomizeMachine(machine *kubelet.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.instanceByNode(machine.Name)
	if i == nil || i.terminated {
		role, zone := machine.Labels[cloud.RoleLabel], machine.Labels[corev1.LabelTopologyZone]
		g := s.ensureGroup(role, role, zone)
		g.desired++
		i = s.newInstance(g, zone)
		i.node, i.dnsName = machine.Name, machine.Name
		close(i.launched)
	}
	machine.ProviderID = i.providerID()
	machine.Labels[corev1.LabelTopologyRegion] = region
	if s.options.Managed {
		machine.Labels["eks.amazonaws.com/nodegroup"] = i.group.shortName
	}
}

// Config returns an entry for `providers` in the worker's configuration. The entry covers all groups that exist at the
// time of the call.
func (s *Server) Config() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	settings, names := map[string]any{"region": region, "endpoint": s.URL}, slices.Sorted(maps.Keys(s.groups))
	if s.options.Managed {
		settings["cluster"], settings["nodeGroups"] = clusterName, names
	} else {
		settings["groups"] = names
	}
	if s.options.NameByID {
		settings["nodeName"] = "instanceID"
	}
	if len(s.options.Hooks) > 0 {
		settings["lifecycleHook"] = HookName
	}
	text, _ := json.Marshal(map[string]any{"aws": settings}) // encoding strings cannot fail
	return string(text)
}

// Env returns the environment variables, as NAME=value, that give the AWS SDK its credentials. They also keep the SDK
// from searching for other credentials.
func (s *Server) Env() []string {
	return []string{
		"AWS_ACCESS_KEY_ID=" + accessKey, "AWS_SECRET_ACCESS_KEY=" + s.secret, "AWS_SESSION_TOKEN=", "AWS_PROFILE=",
		"AWS_CONFIG_FILE=" + os.DevNull, "AWS_SHARED_CREDENTIALS_FILE=" + os.DevNull,
		"AWS_EC2_METADATA_DISABLED=true", "AWS_ENDPOINT_URL=" + s.URL,
	}
}

func (s *Server) locked(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

// runInBackground starts a goroutine that calls act with mu unlocked, because the cloud calls back into
// CustomizeMachine. The goroutine then locks mu and calls afterwards. The caller must have locked mu.
func (s *Server) runInBackground(description string, act func(Machines) error, afterwards func()) {
	if s.closed {
		return
	}
	machines := s.machines
	s.background.Go(func() {
		err := act(machines)
		s.locked(func() {
			if err != nil {
				s.backgroundErrors = append(s.backgroundErrors, fmt.Errorf("%s: %w", description, err))
			}
			afterwards()
		})
	})
}
