package aws

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider/providertest"
	fake "github.com/decant/decant/test/lab/aws"
	"github.com/decant/decant/test/lab/cloud"
	"github.com/decant/decant/test/lab/kubelet"
)

const (
	brokers = cloud.BrokerRole
	// testTimeout is reached only by a test that fails.
	testTimeout  = time.Minute
	pollInterval = 5 * time.Millisecond
)

// account is a fake AWS account. Its group has old-0 and old-2 in zone a, and old-1 and old-3 in zone b.
type account struct {
	*fake.Server
	t        *testing.T
	settings Settings
	old      []model.Machine
	states   sync.Map // by node
	now      time.Time
}

func newAccount(t *testing.T, options fake.Options) *account {
	a := &account{Server: fake.Start(options), t: t, now: time.Now()}
	t.Cleanup(func() { assert.NoError(t, a.Close()) })
	a.Attach(a)
	providertest.SetEnv(t, a.Env())
	for i, zone := range []string{"a", "b", "a", "b"} {
		a.old = append(a.old, a.boot(fmt.Sprintf("old-%d", i), zone, brokers))
	}
	a.configure()
	return a
}

// configure makes the settings name every group that exists.
func (a *account) configure() {
	var entry struct {
		AWS Settings `json:"aws"`
	}
	require.NoError(a.t, yaml.UnmarshalStrict([]byte(a.Config()), &entry))
	a.settings = entry.AWS
}

func (a *account) boot(name, zone, role string) model.Machine {
	machine := kubelet.Machine{Name: name, Labels: map[string]string{cloud.RoleLabel: role, corev1.LabelTopologyZone: zone}}
	a.CustomizeMachine(&machine)
	a.states.Store(name, cloud.Running)
	return model.Machine{Node: name, UID: "uid", ProviderID: machine.ProviderID, Zone: zone}
}

func (a *account) AddNamed(_ context.Context, name, zone, role string) error {
	a.boot(name, zone, role)
	return nil
}

func (a *account) Remove(_ context.Context, name string) error {
	a.states.Store(name, cloud.Gone)
	return nil
}

func (a *account) State(name, _ string) cloud.State {
	state, _ := a.states.Load(name)
	return state.(cloud.State)
}

// worker returns a new provider with empty caches, as another worker would have. Its clock moves only when the test
// sets now.
func (a *account) worker() *AWS {
	a.t.Helper()
	worker, err := newWithClock(a.settings, func() time.Time { return a.now })
	require.NoError(a.t, err)
	return worker
}

func (a *account) withRebalanceSuspended() *account {
	a.t.Helper()
	require.NoError(a.t, a.worker().SuspendAutoscaling(a.t.Context(), "run", a.old))
	return a
}

// add repeats Add, each time from a new worker, until it returns a name or an error.
func (a *account) add(key string, like model.Machine) (name string, err error) {
	a.t.Helper()
	require.Eventually(a.t, func() bool {
		name, err = a.worker().Add(a.t.Context(), key, like)
		return name != "" || err != nil
	}, testTimeout, pollInterval)
	return name, err
}

func (a *account) mustAdd(key string, like model.Machine) string {
	a.t.Helper()
	name, err := a.add(key, like)
	require.NoError(a.t, err)
	return name
}

func (a *account) remove(machine model.Machine) error {
	return a.worker().Remove(a.t.Context(), "remove "+machine.Node, machine)
}

func (a *account) awaitLifecycle(node, state string) {
	a.t.Helper()
	require.Eventually(a.t, func() bool { return a.Lifecycle(node) == state }, testTimeout, pollInterval, "%s to be %q", node, state)
}

func (a *account) awaitTerminated(node string) {
	a.t.Helper()
	a.awaitLifecycle(node, "")
}

// requestsOf lists the requests that a function makes.
func (a *account) requestsOf(act func()) []string {
	before := len(a.Requests())
	act()
	return a.Requests()[before:]
}

func (a *account) count(action string) int {
	return providertest.Count(a.Requests(), action)
}
