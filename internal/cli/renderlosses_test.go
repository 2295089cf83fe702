package cli

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/decant/decant/upgrade"
)

func TestAPlanNamesOtherWorkloadsData(t *testing.T) {
	node := []string{"old-0"}
	plan := upgrade.Plan{
		Losses: []upgrade.WorkloadData{
			{Workload: "kube-system/etcd", Kind: "static pod", Volumes: []upgrade.LostVolume{
				{Type: upgrade.VolumeHostPath, Name: "/var/lib/etcd", Nodes: node, MoreNodes: 2},
			}},
			{Workload: "shop/db", Kind: "StatefulSet", Volumes: []upgrade.LostVolume{
				{Type: upgrade.VolumePVC, Name: "data-db-0", Nodes: node, Allowed: true, Deleted: true},
				{Type: upgrade.VolumePVC, Name: "wal-db-0", Nodes: node, Allowed: true, Uncertain: true},
				{Type: upgrade.VolumeEmptyDir, Name: "storage", Nodes: node, Allowed: true, Evicted: true},
			}},
			{Workload: "shop/search", Kind: "StatefulSet", Volumes: []upgrade.LostVolume{
				{Type: upgrade.VolumePVC, Name: "data-search-0", Nodes: node},
				{Type: upgrade.VolumePVC, Name: "data-search-1", Nodes: []string{"old-1"}},
			}},
		},
		Scratch: []upgrade.WorkloadScratch{
			{Workload: "kube-system/metrics-server", Kind: "Deployment", Volumes: []string{"certs", "tmp"}},
			{Workload: "shop/cart", Kind: "Deployment", Volumes: []string{"istio-data"}},
			{Workload: "shop/web", Kind: "Deployment", Volumes: []string{"istio-data"}},
		},
	}
	assert.Contains(t, renderPlan(plan, "lab", planWidth), `
Data that will be destroyed:
  kube-system/etcd (static pod)
    BLOCKED  hostPath /var/lib/etcd on old-0 and 2 more nodes, whose loss the request does not allow
  shop/db (StatefulSet)
    DELETES  PVC data-db-0 on old-0, once the machine is proven gone
    LOSES    PVC wal-db-0 on old-0, unless the storage is on the network (Decant does not delete the
             PVC)
    LOSES    emptyDir storage on old-0, when the pod is evicted
  shop/search (StatefulSet)
    BLOCKED  2 PVCs on old-0, old-1, whose loss the request does not allow: data-search-0,
             data-search-1
  Scratch space, which is erased when its pods are evicted
    - kube-system/metrics-server (Deployment): certs, tmp
    - shop/cart, shop/web (Deployment): istio-data
`)
}

func TestAPlanNeverCutsItsListOfLossesShort(t *testing.T) {
	plan := upgrade.Plan{Losses: []upgrade.WorkloadData{{}}}
	var names []string
	for i := range 100 {
		pvc, directory, scratch := fmt.Sprintf("data-%d-db", i), fmt.Sprintf("/mnt/%d/data", i), fmt.Sprintf("tmp-%d-web", i)
		plan.Losses[0].Volumes = append(plan.Losses[0].Volumes,
			upgrade.LostVolume{Type: upgrade.VolumePVC, Name: pvc}, upgrade.LostVolume{Type: upgrade.VolumeHostPath, Name: directory})
		plan.Scratch = append(plan.Scratch, upgrade.WorkloadScratch{Volumes: []string{scratch}})
		names = append(names, pvc, directory, scratch)
	}
	text := renderPlan(plan, "lab", planWidth)
	for _, name := range names {
		assert.Contains(t, text, name)
	}
}

func TestAPlanSaysWhatEachKindOfMemberLoses(t *testing.T) {
	id, pvcs := new(int32(1)), []string{"data"}
	for name, c := range map[string]struct {
		member       upgrade.BrokerPlan
		loses, doing string
	}{
		"a kept disk": {upgrade.BrokerPlan{ID: id, Fate: upgrade.FateKeep, KeepsDisk: true}, "destroyed:\n  None.\n", "1   restart on the same disk"},
		"an unidentified broker": {
			upgrade.BrokerPlan{}, "UNKNOWN  the disks of pod broker-0, until the blockers have cleared\n\n", "?   not known yet",
		},
		"a broker on an emptyDir": {
			upgrade.BrokerPlan{ID: id, Fate: upgrade.FateMove, Bytes: 1 << 20},
			"ERASES   the local data of pod broker-0, once the broker is proven empty", "move 1 MiB to other brokers",
		},
		"a retired broker": {
			upgrade.BrokerPlan{ID: id, Fate: upgrade.FateRetire, Bytes: 1 << 20, DeletesClaims: pvcs},
			"RETIRES  broker broker-0 permanently, by scaling the StatefulSet down\n    DELETES  PVC data,", "move 1 MiB to other brokers",
		},
		"a replaced broker": {
			upgrade.BrokerPlan{ID: id, Fate: upgrade.FateReplace, Heir: "broker-3", DeletesClaims: pvcs},
			"REPLACES broker broker-0 permanently, with a new broker in the KafkaNodePool\n    DELETES  PVC data,", "move 0 B to broker-3",
		},
		"a rebuilt broker that is also a voter": {
			upgrade.BrokerPlan{ID: id, Voter: true, Fate: upgrade.FateRebuild, Bytes: 1 << 20, DeletesClaims: pvcs},
			"DELETES  PVC data, once every partition is proven to have enough other in-sync replicas", "1 (voter)  REBUILD 1 MiB from other replicas",
		},
	} {
		t.Run(name, func(t *testing.T) {
			c.member.Pod = "broker-0"
			plan := upgrade.Plan{Nodes: []upgrade.NodePlan{{Name: "old-0", Broker: &c.member}}, Waves: []upgrade.Wave{{Nodes: []string{"old-0"}}}}
			text := renderPlan(plan, "lab", planWidth)
			assert.Contains(t, text, c.loses)
			assert.Contains(t, text, c.doing)
		})
	}
}
