package plan_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/workload"
	"github.com/decant/decant/upgrade"
)

// The surge brokers are broker-4 and broker-3.
func TestWhichSurgeBrokersCanGo(t *testing.T) {
	both := []string{"broker-4", "broker-3"}
	neverJoined := func(w *plantest.World) {
		delete(w.Cluster.Identities, "broker-4")
		w.PodNamed("broker-4").Status.Conditions, w.Cluster.State.Brokers = nil, w.Cluster.State.Brokers[:4]
	}
	neverCreated := func(w *plantest.World) {
		neverJoined(w)
		w.Pods, w.Cluster.Pods = w.Pods[:4], w.Cluster.Pods[:4]
	}
	votes := func(w *plantest.World) {
		w.Cluster.State.Voters = []model.Voter{{ID: 14, Pod: "broker-4", CaughtUp: true}}
	}
	wide := func(w *plantest.World) { w.Cluster.State.Partitions[0].Replicas = []int32{10, 11, 12, 14} }
	for name, c := range map[string]struct {
		arrange             func(*plantest.World)
		patient, recovering bool
		going               []string
		keep, pending       string
	}{
		"both are empty":                   {arrange: func(*plantest.World) {}, going: both},
		"a new topic can move off":         {arrange: func(w *plantest.World) { w.Cluster.State.Partitions[0].Replicas = []int32{10, 13, 14} }, going: both},
		"a topic needs four brokers":       {arrange: wide, going: both[:1], keep: "replication factor"},
		"a disk is not reported":           {arrange: func(w *plantest.World) { wide(w); w.Cluster.State.Brokers[3].Disk = nil }, pending: "free disk"},
		"the last has become a voter":      {arrange: votes, keep: "KRaft voter"},
		"it votes and is no broker":        {arrange: func(w *plantest.World) { neverJoined(w); votes(w) }, keep: "KRaft voter"},
		"the cluster is recovering":        {arrange: func(w *plantest.World) { w.FenceBroker(0) }, recovering: true},
		"a pod is missing":                 {arrange: neverCreated, patient: true, pending: "to be created"},
		"and never comes":                  {arrange: neverCreated, going: both},
		"one never joined":                 {arrange: neverJoined, going: both},
		"it is given time to":              {arrange: neverJoined, patient: true, pending: "to join"},
		"but not if it has no node":        {arrange: func(w *plantest.World) { neverJoined(w); w.PodNamed("broker-4").Spec.NodeName = "" }, patient: true, going: both},
		"it is silent, and holds replicas": {arrange: func(w *plantest.World) { wide(w); w.FenceBroker(4); delete(w.Cluster.Identities, "broker-4") }, pending: "to join"},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.NewWorld("", "", "", "", "")
			c.arrange(w)
			dismissal := plan.DecideSurgeRemoval(w.Snapshot, w.Cluster, workload.Surplus{Workload: w.WorkloadsIn(plantest.Namespace)[0], Pods: both}, c.patient)
			var going []string
			for _, member := range dismissal.Members {
				going = append(going, member.Pod)
			}
			require.Equal(t, c.going, going)
			requireSays(t, c.keep, dismissal.KeepReason)
			requireSays(t, c.pending, dismissal.WaitingFor)
			require.Equal(t, c.recovering, len(dismissal.HealthBlockers) > 0)
		})
	}
}

func TestACleanupKnowsABrokerByItsDiskAndItsAddress(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.AddCluster("logs", "old", "")
	w.PodNamed("broker-0").Spec.NodeName = ""
	delete(w.Cluster.Identities, "broker-0")
	want := model.Member{
		Cluster: w.Cluster.Ref, StatefulSet: "broker", Pod: "broker-0", PodUID: "uid-broker-0", ID: 10, Node: "old-0", NodeUID: "uid-old-0",
		Storage: model.StorageLocalPVC, DiskAction: upgrade.FateMove,
		PVCs: []model.PVC{{Name: "datadir-broker-0", UID: "uid-datadir-broker-0", Volume: "pv-datadir-broker-0", VolumeUID: "uid-pv-datadir-broker-0"}},
	}
	require.Equal(t, []model.Member{want}, membership.RecordOnNodes(w.Snapshot, w.Cluster, []string{"gone", "old-0", "new-0"}))

	w.Cluster.State.Brokers = slices.Delete(w.Cluster.State.Brokers, 0, 1)
	want.ID, want.Unregistered = 0, true
	require.Equal(t, []model.Member{want}, membership.RecordOnNodes(w.Snapshot, w.Cluster, []string{"old-0"}))
}

func TestACleanupNeverPinsANetworkDisk(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.SetFirstPersistentVolume(plantest.NetworkVolume())
	require.Empty(t, membership.RecordOnNodes(w.Snapshot, w.Cluster, []string{"old-0"})[0].PVCs)
}
