package membership_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/safety"
	"github.com/decant/decant/upgrade"
)

// requestsAllowingEveryLoss returns one request for each disk mode, with every allow… setting on.
func requestsAllowingEveryLoss() (requests []upgrade.Request) {
	for _, disk := range []upgrade.Disk{upgrade.DiskMove, upgrade.DiskKeep, upgrade.DiskRebuild} {
		requests = append(requests, upgrade.Request{Disk: disk, DiskSurvives: true, AllowBarePods: true, AllowEmptyDirLoss: true, AllowLocalDataLoss: true}.WithDefaults())
	}
	return requests
}

func TestNoAllowSettingCoversAPodThatMayBeAMember(t *testing.T) {
	for name, arrange := range map[string]func(*plantest.World, *observed.DiscoveredCluster){
		"a broker on a network disk": func(w *plantest.World, cluster *observed.DiscoveredCluster) {
			plantest.Mount(w.AddPod("bus-0", "new-0", "StatefulSet"), "data", w.AddPVC("data-bus-0", plantest.NetworkVolume()))
			cluster.Pods = []string{"bus-0"}
		},
		"a bare broker on an emptyDir": func(w *plantest.World, cluster *observed.DiscoveredCluster) {
			plantest.Mount(w.AddPod("bus-0", "new-0", ""), "data", plantest.EmptyDir)
			cluster.Pods = []string{"bus-0"}
		},
		"a controller that its cluster's brokers do not list": func(w *plantest.World, cluster *observed.DiscoveredCluster) {
			w.AddPod("bus-0", "new-0", "InstanceSet")
			cluster.Controllers = []string{"bus-0"}
		},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			cluster := &observed.DiscoveredCluster{Ref: model.ClusterRef{Namespace: plantest.Namespace, Name: "bus", System: "kafka"}}
			arrange(w, cluster)
			w.Clusters = append(w.Clusters, cluster)
			node := w.Node("new-0")

			// These checks read only Kubernetes, and do not ask the cluster.
			assert.True(t, w.MayHostMembers(node))
			assert.Len(t, membership.CheckExpectedMembers(w.Snapshot, node, nil), 1)
			assert.Contains(t, safety.WhyMachineIsInUse(w.Snapshot, node, model.Allowances{}), "bus-0")
			assert.Equal(t, []string{"streaming/bus-0"}, w.StatefulPodsOn(node))

			cluster.Err = errors.New("no answer")
			for _, w.Request = range requestsAllowingEveryLoss() {
				assert.Contains(t, w.Plan("new-0").Blockers, observed.UnreachableBlocker(cluster.Ref, cluster.Err), w.Request.Disk)
				blockers := plantest.MachineBlockers(w.Snapshot, node, model.AllowancesOf(w.Request, model.MachineReboot), nil)
				assert.Equal(t, []upgrade.Blocker{membership.UnexpectedMemberBlocker(w.PodNamed("bus-0"), "new-0")}, blockers, w.Request.Disk)
			}
		})
	}
}

func TestAControllerBelongsToTheClusterThatListsIt(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddPod("quorum-0", "new-0", "InstanceSet")
	guessed := &observed.DiscoveredCluster{Ref: model.ClusterRef{Namespace: plantest.Namespace, Name: "quorum", System: "kafka"}, Controllers: []string{"quorum-0"}}
	w.Clusters = append(w.Clusters, guessed)
	owner := func() *observed.DiscoveredCluster {
		locals := w.LocalMembersOn(w.Node("new-0"))
		require.Len(t, locals, 1)
		return locals[0].Cluster
	}
	assert.Same(t, guessed, owner())
	assert.True(t, w.MayHaveMembersOn(w.Cluster, []string{"new-0"}), "the brokers must be asked about it")

	w.Cluster.Err = errors.New("no answer")
	assert.Same(t, w.Cluster, owner())

	w.Cluster.Err, w.Cluster.State.Voters = nil, []model.Voter{{ID: 1, Pod: "quorum-0"}}
	assert.Same(t, w.Cluster, owner())
	assert.False(t, w.MayHaveMembersOn(guessed, []string{"new-0"}))
	assert.Empty(t, w.UnlistedControllers(guessed))
}

func TestAControllerThatIsNoVoterBlocks(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddPod("quorum-0", "new-0", "StatefulSet").Labels = map[string]string{"role": "controller"}
	w.Cluster.Controllers = []string{"quorum-0"}
	blockers := membership.UnknownMemberBlockers(w.Snapshot, "new-0")
	plantest.Case{WantReason: upgrade.ReasonVoter, WantText: "quorum-0: this pod looks like a KRaft controller"}.Check(t, blockers)
	assert.Contains(t, blockers[0].Fix, "`clusters: [{name: broker, namespace: streaming, system: none, selector: role=controller}]`")

	// An entry that would hide the brokers too is never offered.
	w.PodNamed("quorum-0").Labels = map[string]string{"app": "broker"}
	assert.Contains(t, membership.UnknownMemberBlockers(w.Snapshot, "new-0")[0].Fix, "selector: decant/cluster=none}")
}

func TestOneClusterIsNeverUpgradedAsTwo(t *testing.T) {
	const entry = "`clusters: [{name: broker, namespace: streaming, system: kafka, selector: 'app in (broker,cold)'}]`"
	addLiveBrokerAt := func(w *plantest.World, host string) {
		w.Cluster.State.Brokers = append(w.Cluster.State.Brokers, observed.Broker{ID: 20, Alive: true, Host: host})
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World, *observed.DiscoveredCluster)
		fix     string
	}{
		"two names answer with one id": {func(w *plantest.World, other *observed.DiscoveredCluster) { other.State.ID = w.Cluster.State.ID }, entry},
		"a broker is in the pod of a cluster that was not asked": {func(w *plantest.World, other *observed.DiscoveredCluster) {
			other.State = observed.Cluster{}
			addLiveBrokerAt(w, "cold-0.cold.streaming.svc")
		}, entry},
		"a broker is in a pod that does not look like a broker": {func(w *plantest.World, _ *observed.DiscoveredCluster) {
			w.Clusters = w.Clusters[:1]
			w.PodNamed("cold-0").OwnerReferences[0].UID, w.PodNamed("cold-1").OwnerReferences[0].UID = "cold", "cold"
			addLiveBrokerAt(w, "cold-0.cold.streaming.svc")
		}, entry},
		"the other name is the configured one": {func(w *plantest.World, other *observed.DiscoveredCluster) {
			other.State.ID, other.Configured = w.Cluster.State.ID, true
		}, "{name: cold, "},
		"a broker is in another namespace": {func(w *plantest.World, _ *observed.DiscoveredCluster) {
			w.AddPod("far-0", "new-0", "").Namespace = "other"
			addLiveBrokerAt(w, "far-0.far.other.svc.cluster.local")
		}, "in one namespace"},
		"two separate clusters share a namespace": {func(*plantest.World, *observed.DiscoveredCluster) {}, ""},
		"a broker is outside Kubernetes": {func(w *plantest.World, _ *observed.DiscoveredCluster) {
			w.AddPod("far-0", "new-0", "").Namespace = "other"
			addLiveBrokerAt(w, "far-0.example.com")
		}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			c.arrange(w, w.AddCluster("cold", "cold", "", ""))
			blockers := membership.UnknownMemberBlockers(w.Snapshot, "old-0")
			if c.fix == "" {
				require.Empty(t, blockers)
				return
			}
			plantest.Case{WantReason: upgrade.ReasonLayout, WantText: "streaming/broker: this cluster also has brokers in"}.Check(t, blockers)
			assert.Contains(t, blockers[0].Fix, c.fix)
			assert.Contains(t, w.Plan("old-0").Blockers, blockers[0])
		})
	}
}

func TestNoAllowSettingCoversTheDiskOfAMemberWhosePodIsMissing(t *testing.T) {
	owner := []metav1.OwnerReference{{Kind: "KafkaCluster", UID: "owner", Controller: new(true)}}
	for name, c := range map[string]struct {
		arrange func(*plantest.World, *corev1.PersistentVolumeClaim)
		blocks  bool
	}{
		"left-over": {func(*plantest.World, *corev1.PersistentVolumeClaim) {}, false},
		"labelled": {func(_ *plantest.World, pvc *corev1.PersistentVolumeClaim) {
			pvc.Labels = map[string]string{"kafka_cr": "events"}
		}, true},
		"owned": {func(w *plantest.World, pvc *corev1.PersistentVolumeClaim) {
			pvc.OwnerReferences, w.FirstPVC().OwnerReferences = owner, owner
		}, true},
		"datadir-broker-7": {func(w *plantest.World, _ *corev1.PersistentVolumeClaim) { w.StatefulSets = nil }, true},
	} {
		w := plantest.ThreeBrokers()
		w.AddPVC(name, plantest.LocalVolume("new-0"))
		c.arrange(w, w.PVC(plantest.Namespace, name))
		w.Request.AllowLocalDataLoss = true
		want := plantest.Case{}
		if c.blocks {
			want = plantest.Case{WantReason: upgrade.ReasonLocalData, WantText: "may be the disk of a broker or a voter"}
		}
		want.Check(t, w.Plan("new-0").Blockers)
		want.Check(t, plantest.MachineBlockers(w.Snapshot, w.Node("new-0"), model.AllowancesOf(w.Request, model.MachineReplace), nil))
	}
}

func TestAnEntryQuotesWhatYAMLWouldMisread(t *testing.T) {
	assert.Equal(t, "`clusters: [{name: \"no\", namespace: \"2024\", system: none, selector: 'a=b,c=d'}]`",
		membership.FormatEntry(membership.Entry{Name: "no", Namespace: "2024", System: membership.NoSystem, Selector: "a=b,c=d"}))
}
