// Package aws stands in for EC2 Auto Scaling, EC2 and EKS: one loopback server that speaks their wire formats, backed by the lab's cloud.
//
// Each machine is an instance in the group that is named after its role, "broker" or "plain".
// Where AWS documents no behaviour, the stand-in takes the one that is hardest on a client, and says so.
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

// The names that the stand-in answers to.
const (
	region      = "eu-west-1"
	clusterName = "lab"
	// HookName is the hook that Config names.
	HookName  = "decant"
	accessKey = "lab-access-key"
)

// Machines is what the stand-in needs of the lab's cloud.
type Machines interface {
	AddNamed(ctx context.Context, name, zone, role string) error
	Remove(ctx context.Context, name string) error
	State(name, providerID string) cloud.State
}

// Options shape the stand-in.
type Options struct {
	// Managed makes each group the Auto Scaling group of an EKS managed node group.
	Managed bool
	// NameByID names new nodes after their instance ids, and not their private DNS names.
	NameByID bool
	// Hooks are the termination hooks of every group.
	Hooks []Hook
	// Retain parks an instance whose hook is abandoned.
	Retain bool
}

// Server is the stand-in. Give it to the lab as its Vendor, and then Attach the lab's cloud.
type Server struct {
	// Calls go by the names of actions, such as "LaunchInstances". Only those that are properly signed are recorded.
	cloud.CallRecorder
	URL string

	options Options
	secret  string
	http    *httptest.Server
	work    sync.WaitGroup

	mu        sync.Mutex
	machines  Machines
	closed    bool
	failures  []error
	groups    map[string]*group       // by the name that a test knows
	instances []*instance             // oldest first
	launches  map[string]launchRecord // by client token
	faults
}

// Start serves until Close.
func Start(options Options) *Server {
	s := &Server{options: options, secret: rand.Text(), groups: map[string]*group{}, launches: map[string]launchRecord{}, faults: newFaults()}
	s.http = httptest.NewServer(http.HandlerFunc(s.serve))
	s.URL = s.http.URL
	return s
}

// Attach says whose machines the instances are.
func (s *Server) Attach(machines Machines) { s.locked(func() { s.machines = machines }) }

// Close stops the server and its clocks. It returns what the lab's cloud failed to do, so call it before the lab goes down.
func (s *Server) Close() error {
	s.http.Close()
	s.locked(func() { s.closed = true })
	s.work.Wait()
	return errors.Join(s.failures...)
}

// CustomizeMachine implements cloud.Vendor. A machine that no group launched joins that of its role.
func (s *Server) CustomizeMachine(machine *kubelet.Machine) {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := s.byNode(machine.Name)
	if i == nil || i.ended {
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

// Config returns the value of an entry under `providers` in the worker's configuration, for all the groups that exist by now.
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
	text, _ := json.Marshal(map[string]any{"aws": settings}) // strings cannot fail
	return string(text)
}

// Env returns the variables, as NAME=value, that give the SDK its credentials and keep it from looking elsewhere.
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

// runInBackground is called with the lock, and acts on the lab's cloud without it, since the cloud calls Dress.
func (s *Server) runInBackground(what string, act func(Machines) error, then func()) {
	if s.closed {
		return
	}
	machines := s.machines
	s.work.Go(func() {
		err := act(machines)
		s.locked(func() {
			if err != nil {
				s.failures = append(s.failures, fmt.Errorf("%s: %w", what, err))
			}
			then()
		})
	})
}
