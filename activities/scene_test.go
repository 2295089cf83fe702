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

// In a whole run, a guard that is missing is mostly hidden by the next. So each is tried here
// on its own: one activity meets the simulated world in the state that the guard is for.

const streaming = "streaming"

// The effects that are only in an activity's result. The others are named by the simulation.
const (
	proven = "returns a proof"
	passed = "is done, and refuses nothing"
)

// trial is an activity that has its effects in a prepared scene, and none of them after any one of the changes.
type trial struct {
	system   brokers.Kind
	voting   brokers.VoterPlacement
	prepare  func(*scene)
	step     func(*scene) string
	effects  []any
	obstacle map[string]obstacle
	// set names the brokers' StatefulSet, if that is not "broker".
	set string
}

type obstacle struct {
	// why is part of the activity's result, and tells this guard from the next.
	why    string
	change func(*scene)
}

func (c trial) run(t *testing.T) {
	t.Run("nothing is in the way", func(t *testing.T) {
		c.play(t, func(s *scene) {
			c.prepare(s)
			result := c.step(s)
			assert.Subset(s.t, s.effects, c.effects, result)
		})
	})
	for name, in := range c.obstacle {
		t.Run(name, func(t *testing.T) {
			c.play(t, func(s *scene) {
				c.prepare(s)
				in.change(s)
				result := c.step(s)
				assert.Contains(s.t, result, in.why)
				for _, effect := range c.effects {
					assert.NotContains(s.t, s.effects, effect, result)
				}
			})
		})
	}
}

// scene has pod broker-i on node old-i for four brokers, any separate voters beside the first three, and the empty node plain-0.
// The upgrade holds the cluster. The world stands still during an activity, unless it is lively.
type scene struct {
	*Activities
	t       *testing.T
	ctx     context.Context
	server  *temporalStub
	kube    *kubernetes.Cluster
	brokers *brokers.Cluster
	cloud   *cloud.Cloud

	call    Call
	cluster model.ClusterRef
	machine model.Machine
	member  model.Member

	mutex  sync.Mutex
	lively bool
	silent wire.Service
	// meanwhile happens just before the first request whose party, verb and subject contain cue.
	cue       string
	meanwhile func()
	effects   []any
}

func play(t *testing.T, system brokers.Kind, voting brokers.VoterPlacement, test func(*scene)) {
	trial{system: system, voting: voting}.play(t, test)
}

func (c trial) play(t *testing.T, test func(*scene)) {
	set := cmp.Or(c.set, "broker")
	ctx, server := activityContext(t)
	synctest.Test(t, func(t *testing.T) {
		s := &scene{t: t, ctx: ctx, server: server, call: Call{Owner: Owner{Upgrade: "ours", Run: "run-1"}}}
		s.build(c.system, c.voting, set)
		client := kubetest.New(s.kube.Client(s.carry))
		defer client.Close()
		catalog, err := system.NewCatalog(client, link.Systems(s.carry, s.brokers), nil)
		require.NoError(t, err)
		s.Activities = &Activities{
			Kube: client, Catalog: catalog, Providers: map[string]provider.Provider{"cloud": s.cloud.Provider(s.carry)},
			Clock: sceneClock{scene: s}, PollInterval: time.Minute, StallAfter: 40 * time.Second,
		}
		s.cluster = model.ClusterRef{Namespace: streaming, Name: set, System: string(c.system), ID: s.brokers.ID()}
		require.NoError(t, client.LockCluster(ctx, s.call.Owner, s.cluster))
		test(s)
	})
}

func (s *scene) build(system brokers.Kind, voting brokers.VoterPlacement, set string) {
	s.brokers = brokers.New(brokers.Options{Kind: system, Namespace: streaming, Name: set, Brokers: 4, VoterPlacement: voting, FrozenClock: true})
	s.kube = kubernetes.New(s.brokers.Start)
	s.cloud = cloud.New(s.kube, cloud.Options{})
	hosts := []string{"old-0", "old-1", "old-2", "old-3"}
	for _, name := range append(hosts, "plain-0") {
		s.kube.AddMachine(kubernetes.MachineSpec{Name: name})
	}
	s.kube.AddStatefulSet(kubernetes.StatefulSet{Workload: kubernetes.Workload{Namespace: streaming, Name: set, Labels: s.brokers.Labels(), Replicas: 4, Nodes: hosts}})
	if voting == brokers.SeparateVoters {
		s.kube.AddStatefulSet(kubernetes.StatefulSet{Workload: kubernetes.Workload{Namespace: streaming, Name: "controller", Labels: s.brokers.ControllerLabels(), Replicas: 3, Nodes: hosts}})
	}
	s.elapse(20 * time.Second)
	s.addTopic("orders", 3)
	s.until(s.brokers.Healthy)

	s.brokers.BeforeWrite = func(write brokers.Write) { s.effects = append(s.effects, write.Verb) }
	s.cloud.BeforeOperation = func(order cloud.Operation) { s.effects = append(s.effects, order.Verb) }
	s.kube.BeforeChange = func(fact kubernetes.Change) {
		if fact.By == kubernetes.Decant {
			s.effects = append(s.effects, fact.Kind)
		}
	}
}

// carry is the wire.Line.
func (s *scene) carry(ctx context.Context, request wire.Request, serve wire.Serve) error {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if happen := s.meanwhile; happen != nil && strings.Contains(fmt.Sprint(request.To, " ", request.Verb, " ", request.Subject), s.cue) {
		s.meanwhile = nil
		s.mutex.Unlock()
		happen()
		s.mutex.Lock()
	}
	if request.To == s.silent {
		return errors.New("connection refused")
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	return serve(0)
}

type sceneClock struct {
	clock.RealClock
	scene *scene
}

func (c sceneClock) After(pause time.Duration) <-chan time.Time {
	if c.scene.lively {
		c.scene.elapse(pause)
		pause = 0
	}
	return time.After(pause)
}

// perform runs an activity until it is done or blocked, or has waited for long. It returns the result as a history has it.
func perform[In, Out any](s *scene, step func(context.Context, Call, In) (Outcome[Out], error), in In) string {
	ctx, cancel := context.WithTimeout(s.ctx, 2*time.Minute)
	defer cancel()
	s.effects = nil
	outcome, err := step(ctx, s.call, in)
	require.Nil(s.t, s.meanwhile, "no request had the cue %q", s.cue)
	if err != nil {
		return fmt.Sprintf("%v, waiting for %s", err, s.server.lastWait().WaitingFor)
	}
	encoded, err := json.Marshal(outcome)
	require.NoError(s.t, err)
	result := string(encoded)
	if strings.Contains(result, `"proof"`) {
		s.effects = append(s.effects, proven)
	}
	if outcome.Done && !strings.Contains(result, `"refused"`) {
		s.effects = append(s.effects, passed)
	}
	return result
}

// elapse lets simulated time pass.
func (s *scene) elapse(span time.Duration) {
	for range span / time.Second {
		time.Sleep(time.Second)
		s.mutex.Lock()
		s.cloud.Step()
		s.kube.Step()
		s.brokers.Step()
		s.mutex.Unlock()
	}
}

func (s *scene) until(condition func() bool) {
	s.t.Helper()
	for began := time.Now(); !condition(); s.elapse(time.Second) {
		require.Less(s.t, time.Since(began), time.Hour, "the condition never held")
	}
}

// take has the upgrade lock and cordon a node.
func (s *scene) take(node string) {
	s.machine = model.MachineOf(s.kube.Node(node))
	require.NoError(s.t, s.Kube.LockNodes(s.ctx, s.call.Owner, []string{node}, nil))
	_, err := s.Kube.Cordon(s.ctx, s.call.Owner, s.machine)
	require.NoError(s.t, err)
}

// pin inspects a member as an upgrade does, and takes its node.
func (s *scene) pin(pod string, fate upgrade.Fate) {
	cluster, err := s.Catalog.Connect(s.ctx, s.cluster)
	require.NoError(s.t, err)
	snapshot, found, err := session{Connection: cluster, a: s.Activities, ref: s.cluster}.observe(s.ctx, pod)
	require.NoError(s.t, err)
	member, blockers := membership.Record(snapshot, found, snapshot.Pod(streaming, pod))
	require.Empty(s.t, blockers)
	member.DiskAction = fate
	s.member, s.call.WaveMembers = member, []model.WaveMember{member.AsWaveMember()}
	s.take(member.Node)
}

// addTopic has a partition on every broker that is up.
func (s *scene) addTopic(name string, replicas int) {
	require.NoError(s.t, s.brokers.CreateTopic(brokers.Topic{Name: name, Partitions: 4, Replicas: replicas, Bytes: 1 << 20}))
	s.elapse(5 * time.Second)
}

// empty moves the replicas off the member, on Kafka.
func (s *scene) empty() {
	others := slices.DeleteFunc([]int32{0, 1, 2, 3}, func(id int32) bool { return id == s.member.ID })
	for _, partition := range s.brokers.Metadata().Partitions {
		require.NoError(s.t, s.brokers.Reassign(brokers.Decant, partition.PartitionID, others))
	}
	s.until(func() bool { return len(s.brokers.ActiveChanges()) == 0 })
	s.elapse(5 * time.Second)
}

// recreate deletes the member's pod. The cordon keeps the next one Pending.
func (s *scene) recreate() {
	s.kube.DeletePod(streaming, s.member.Pod)
	s.awaitPending()
	s.elapse(20 * time.Second)
}

func (s *scene) awaitPending() {
	s.until(func() bool {
		pod := s.kube.Pod(streaming, s.member.Pod)
		return pod != nil && pod.Spec.NodeName == ""
	})
}

// outlivePod frees the name of the member's pod while its process goes on.
func (s *scene) outlivePod() {
	s.kube.DisconnectKubelet(s.member.Node, true)
	s.kube.ForcePod(streaming, s.member.Pod)
	s.awaitPending()
}

func (s *scene) awaitReadiness(node string, ready bool) {
	s.until(func() bool { return kubernetes.NodeReady(s.kube.Node(node)) == ready })
}

func (s *scene) powerOff(node string) {
	s.kube.PowerOff(node)
	s.awaitReadiness(node, false)
}

// isolate leaves a machine running, out of everybody's reach.
func (s *scene) isolate(node string) {
	s.kube.Isolate(node, true)
	s.awaitReadiness(node, false)
}

// cutKubelet makes a node NotReady while its broker goes on serving.
func (s *scene) cutKubelet(node string) {
	s.kube.DisconnectKubelet(node, true)
	s.awaitReadiness(node, false)
}

func (s *scene) lag(pod string) {
	s.brokers.SetLagging(pod, true)
	s.elapse(time.Minute)
}

func (s *scene) uncordon() { s.kube.Cordon(s.machine.Node, false) }

func (s *scene) askForRebuild(dead bool) {
	s.call.Rebuilds = model.Rebuilds{Provider: "cloud", Requests: []model.Rebuild{{Rebuild: upgrade.Rebuild{Node: s.machine.Node, Dead: dead}, At: time.Now()}}}
}

// The obstacles that many activities meet.
var (
	paused          = obstacle{"a resume", func(s *scene) { s.call.Gate.Paused = true }}
	uncordoned      = obstacle{"somebody uncordoned", (*scene).uncordon}
	brokersSilent   = obstacle{"connection refused", func(s *scene) { s.silent = wire.Brokers }}
	anotherNodeDown = obstacle{"several brokers would be down", func(s *scene) { s.cutKubelet("old-1") }}
	superseded      = obstacle{"still has the step", func(s *scene) { s.server.superseded.Store(true) }}
	unlocked        = obstacle{"no longer holds its lock", func(s *scene) { s.kube.DeleteConfigMap(streaming, s.kube.ConfigMaps()[0].Name) }}
)

func newTopic(s *scene) { s.addTopic("late", 3) }

// otherClaim makes the member's claim another than the one that was pinned.
func otherClaim(s *scene) { s.member.PVCs[0].UID = "earlier" }
