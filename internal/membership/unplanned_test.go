package membership_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func TestACleanupIdentifiesABrokerByItsDiskAndItsAddress(t *testing.T) {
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
	want.ID, want.IDUnknown = 0, true
	require.Equal(t, []model.Member{want}, membership.RecordOnNodes(w.Snapshot, w.Cluster, []string{"old-0"}))
}

func TestACleanupNeverRecordsANetworkDiskForDeletion(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.SetFirstPersistentVolume(plantest.NetworkVolume())
	require.Empty(t, membership.RecordOnNodes(w.Snapshot, w.Cluster, []string{"old-0"})[0].PVCs)
}

func TestARecordedIdentityAppliesOnlyToTheRecordedDisk(t *testing.T) {
	w := plantest.ThreeBrokers()
	w.RequestedRebuild = &model.RebuildTarget{Members: []model.Member{w.RecordFirstMember(t)}}
	w.FirstPVC().UID = "replacement"
	w.SetFirstBrokerID(13)
	member, blockers := membership.RecordForRebuild(w.Snapshot, w.Cluster, w.PodNamed("broker-0"), w.Node("old-0"))
	require.Empty(t, blockers)
	assert.Equal(t, int32(13), member.ID)
}
