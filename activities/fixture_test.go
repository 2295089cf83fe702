package activities

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/utils/clock"

	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/cloud"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/link"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
)

// In a whole upgrade, a missing safety check is usually hidden by the next one. The files named *_safety_test.go
// therefore test each check alone: they run one activity against the simulated cluster, in the state that the check
// exists for.

const streaming = "streaming"

// These effects show only in an activity's result. The simulation names all the other effects.
const (
	returnsProof = "returns a proof"
	succeeds     = "is done, and refuses nothing"
)

// guardTest checks that an activity has all its effects in a prepared fixture, and none of them in any unsafe case.
type guardTest struct {
	system      brokers.Kind
	voting      brokers.VoterPlacement
	prepare     func(*fixture)
	run         func(*fixture) string
	effects     []any
	unsafeCases map[string]unsafeCase
	// statefulSet names the brokers' StatefulSet, if that is not "broker".
	statefulSet string
}

// unsafeCase is a change to the fixture after which the activity must not act.
type unsafeCase struct {
	// wantText must appear in the activity's result. It shows that the intended check objected, and not a later one.
	wantText string
	change   func(*fixture)
}

func (c guardTest) test(t *testing.T) {
	t.Run("nothing is unsafe", func(t *testing.T) {
		c.withFixture(t, func(f *fixture) {
			c.prepare(f)
			result := c.run(f)
			assert.Subset(f.t, f.effects, c.effects, result)
		})
	})
	for name, unsafe := range c.unsafeCases {
		t.Run(name, func(t *testing.T) {
			c.withFixture(t, func(f *fixture) {
				c.prepare(f)
				unsafe.change(f)
				result := c.run(f)
				assert.Contains(f.t, result, unsafe.wantText)
				for _, effect := range c.effects {
					assert.NotContains(f.t, f.effects, effect, result)
				}
			})
		})
	}
}

// fixture is a simulated cluster that the upgrade has locked. It has four brokers, with pod broker-i on node old-i, any
// separate voters on the first three of those nodes, and the empty node plain-0.
type fixture struct {
	*Activities
	t       *testing.T
	ctx     context.Context
	server  *fakeTemporal
	kube    *kubernetes.Cluster
	brokers *brokers.Cluster
	cloud   *cloud.Cloud

	call    Call
	cluster model.ClusterRef
	machine model.Machine
	member  model.Member

	mutex sync.Mutex
	// simulatesPauses makes the cluster advance between an activity's polls. Otherwise it stands still during an
	// activity.
	simulatesPauses bool
	unreachable     wire.Service
	// hook runs once, just before the first request whose service, verb and subject contain hookOn.
	hookOn  string
	hook    func()
	effects []any
}

func withFixture(t *testing.T, system brokers.Kind, voting brokers.VoterPlacement, test func(*fixture)) {
	guardTest{system: system, voting: voting}.withFixture(t, test)
}

func (c guardTest) withFixture(t *testing.T, test func(*fixture)) {
	set := cmp.Or(c.statefulSet, "broker")
	ctx, server := activityContext(t)
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{t: t, ctx: ctx, server: server, call: Call{Owner: Owner{Upgrade: "ours", Run: "run-1"}}}
		f.build(c.system, c.voting, set)
		client := kubetest.New(f.kube.Client(f.handleRequest))
		defer client.Close()
		catalog, err := system.NewCatalog(client, link.Systems(f.handleRequest, f.brokers), nil)
		require.NoError(t, err)
		f.Activities = &Activities{
			Kube: client, Catalog: catalog, Providers: map[string]provider.Provider{"cloud": f.cloud.Provider(f.handleRequest)},
			Clock: fixtureClock{fixture: f}, PollInterval: time.Minute, StallAfter: 40 * time.Second,
		}
		f.cluster = model.ClusterRef{Namespace: streaming, Name: set, System: string(c.system), ID: f.brokers.ID()}
		require.NoError(t, client.LockCluster(ctx, f.call.Owner, f.cluster))
		test(f)
	})
}

func (f *fixture) build(system brokers.Kind, voting brokers.VoterPlacement, set string) {
	f.brokers = brokers.New(brokers.Options{Kind: system, Namespace: streaming, Name: set, Brokers: 4, VoterPlacement: voting, FrozenClock: true})
	f.kube = kubernetes.New(f.brokers.Start)
	f.cloud = cloud.New(f.kube, cloud.Options{})
	hosts := []string{"old-0", "old-1", "old-2", "old-3"}
	for _, name := range append(hosts, "plain-0") {
		f.kube.AddMachine(kubernetes.MachineSpec{Name: name})
	}
	f.kube.AddStatefulSet(kubernetes.StatefulSet{Workload: kubernetes.Workload{Namespace: streaming, Name: set, Labels: f.brokers.Labels(), Replicas: 4, Nodes: hosts}})
	if voting == brokers.SeparateVoters {
		f.kube.AddStatefulSet(kubernetes.StatefulSet{Workload: kubernetes.Workload{Namespace: streaming, Name: "controller", Labels: f.brokers.ControllerLabels(), Replicas: 3, Nodes: hosts}})
	}
	f.elapse(20 * time.Second)
	f.addTopic("orders", 3)
	f.elapseUntil(f.brokers.Healthy)

	f.brokers.BeforeWrite = func(write brokers.Write) { f.effects = append(f.effects, write.Verb) }
	f.cloud.BeforeOperation = func(operation cloud.Operation) { f.effects = append(f.effects, operation.Verb) }
	f.kube.BeforeChange = func(fact kubernetes.Change) {
		if fact.By == kubernetes.Decant {
			f.effects = append(f.effects, fact.Kind)
		}
	}
}

// handleRequest is the wire.Line through which every request reaches the simulation.
func (f *fixture) handleRequest(ctx context.Context, request wire.Request, serve wire.Serve) error {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	if hook := f.hook; hook != nil && strings.Contains(fmt.Sprint(request.To, " ", request.Verb, " ", request.Subject), f.hookOn) {
		f.hook = nil
		f.mutex.Unlock()
		hook()
		f.mutex.Lock()
	}
	if request.To == f.unreachable {
		return errors.New("connection refused")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return serve(0)
}

type fixtureClock struct {
	clock.RealClock
	fixture *fixture
}

func (c fixtureClock) After(pause time.Duration) <-chan time.Time {
	if c.fixture.simulatesPauses {
		c.fixture.elapse(pause)
		pause = 0
	}
	return time.After(pause)
}

// runActivity runs an activity until it is done, is blocked, or has waited for two minutes. It returns the result as
// JSON, as a history records it, and leaves the activity's effects in the fixture.
func runActivity[In, Out any](f *fixture, step func(context.Context, Call, In) (Outcome[Out], error), in In) string {
	ctx, cancel := context.WithTimeout(f.ctx, 2*time.Minute)
	defer cancel()
	f.effects = nil
	outcome, err := step(ctx, f.call, in)
	require.Nil(f.t, f.hook, "no request matched %q", f.hookOn)
	if err != nil {
		return fmt.Sprintf("%v, waiting for %s", err, f.server.lastWait().WaitingFor)
	}
	encoded, err := json.Marshal(outcome)
	require.NoError(f.t, err)
	result := string(encoded)
	if strings.Contains(result, `"proof"`) {
		f.effects = append(f.effects, returnsProof)
	}
	if outcome.Done && !strings.Contains(result, `"refused"`) {
		f.effects = append(f.effects, succeeds)
	}
	return result
}

// elapse lets simulated time pass.
func (f *fixture) elapse(span time.Duration) {
	for range span / time.Second {
		time.Sleep(time.Second)
		f.mutex.Lock()
		f.cloud.Step()
		f.kube.Step()
		f.brokers.Step()
		f.mutex.Unlock()
	}
}

func (f *fixture) elapseUntil(condition func() bool) {
	f.t.Helper()
	for began := time.Now(); !condition(); f.elapse(time.Second) {
		require.Less(f.t, time.Since(began), time.Hour, "the condition never became true")
	}
}

// lockAndCordon locks and cordons a node for the upgrade.
func (f *fixture) lockAndCordon(node string) {
	f.machine = model.MachineOf(f.kube.Node(node))
	require.NoError(f.t, f.Kube.LockNodes(f.ctx, f.call.Owner, []string{node}, nil))
	_, err := f.Kube.Cordon(f.ctx, f.call.Owner, f.machine)
	require.NoError(f.t, err)
}

// recordMember records a member as an upgrade does, and locks and cordons its node.
func (f *fixture) recordMember(pod string, action upgrade.Fate) {
	cluster, err := f.Catalog.Connect(f.ctx, f.cluster)
	require.NoError(f.t, err)
	snapshot, found, err := session{Connection: cluster, a: f.Activities, ref: f.cluster}.observe(f.ctx, pod)
	require.NoError(f.t, err)
	member, blockers := membership.Record(snapshot, found, snapshot.Pod(streaming, pod))
	require.Empty(f.t, blockers)
	member.DiskAction = action
	f.member, f.call.WaveMembers = member, []model.WaveMember{member.AsWaveMember()}
	f.lockAndCordon(member.Node)
}

// addTopic creates a topic that has a partition on every broker that is up.
func (f *fixture) addTopic(name string, replicas int) {
	require.NoError(f.t, f.brokers.CreateTopic(brokers.Topic{Name: name, Partitions: 4, Replicas: replicas, Bytes: 1 << 20}))
	f.elapse(5 * time.Second)
}

// emptyBroker moves the replicas off the member. It works only on Kafka.
func (f *fixture) emptyBroker() {
	others := slices.DeleteFunc([]int32{0, 1, 2, 3}, func(id int32) bool { return id == f.member.ID })
	for _, partition := range f.brokers.Metadata().Partitions {
		require.NoError(f.t, f.brokers.Reassign(brokers.Decant, partition.PartitionID, others))
	}
	f.elapseUntil(func() bool { return len(f.brokers.ActiveChanges()) == 0 })
	f.elapse(5 * time.Second)
}

// recreatePod deletes the member's pod. The cordon keeps the next pod Pending.
func (f *fixture) recreatePod() {
	f.kube.DeletePod(streaming, f.member.Pod)
	f.awaitPending()
	f.elapse(20 * time.Second)
}

func (f *fixture) awaitPending() {
	f.elapseUntil(func() bool {
		pod := f.kube.Pod(streaming, f.member.Pod)
		return pod != nil && pod.Spec.NodeName == ""
	})
}

// forceDeleteRunningPod deletes the member's pod while its process keeps running.
func (f *fixture) forceDeleteRunningPod() {
	f.kube.DisconnectKubelet(f.member.Node, true)
	f.kube.ForceDeletePod(streaming, f.member.Pod)
	f.awaitPending()
}

func (f *fixture) awaitReadiness(node string, ready bool) {
	f.elapseUntil(func() bool { return kubernetes.NodeReady(f.kube.Node(node)) == ready })
}

func (f *fixture) powerOff(node string) {
	f.kube.PowerOff(node)
	f.awaitReadiness(node, false)
}

// isolate cuts a running machine off from the network.
func (f *fixture) isolate(node string) {
	f.kube.Isolate(node, true)
	f.awaitReadiness(node, false)
}

// disconnectKubelet makes a node NotReady while its broker keeps serving.
func (f *fixture) disconnectKubelet(node string) {
	f.kube.DisconnectKubelet(node, true)
	f.awaitReadiness(node, false)
}

func (f *fixture) makeLag(pod string) {
	f.brokers.SetLagging(pod, true)
	f.elapse(time.Minute)
}

func (f *fixture) uncordon() { f.kube.Cordon(f.machine.Node, false) }

func (f *fixture) requestRebuild(dead bool) {
	f.call.Rebuilds = model.Rebuilds{Provider: "cloud", Requests: []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: f.machine.Node, Dead: dead}, At: time.Now()}}}
}

// These are the unsafe cases that many tests share.
var (
	paused             = unsafeCase{"a resume", func(f *fixture) { f.call.Gate.Paused = true }}
	uncordoned         = unsafeCase{"somebody uncordoned", (*fixture).uncordon}
	brokersUnreachable = unsafeCase{"connection refused", func(f *fixture) { f.unreachable = wire.Brokers }}
	anotherNodeDown    = unsafeCase{"several brokers would be down", func(f *fixture) { f.disconnectKubelet("old-1") }}
	staleAttempt       = unsafeCase{"given this step to another worker", func(f *fixture) { f.server.attemptIsStale.Store(true) }}
	lockLost           = unsafeCase{"no longer holds its lock", func(f *fixture) { f.kube.DeleteConfigMap(streaming, f.kube.ConfigMaps()[0].Name) }}
)

func addLateTopic(f *fixture) { f.addTopic("late", 3) }

// replacePVC makes the member's PVC differ from the recorded PVC.
func replacePVC(f *fixture) { f.member.PVCs[0].UID = "earlier" }
