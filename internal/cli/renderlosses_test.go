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
			{Workload: "kube-system/etcd", Kind: "static pod", Volumes: []upgrade.LostVolume{{Type: upgrade.VolumeHostPath, Name: "/var/lib/etcd", Nodes: node, MoreNodes: 2}}},
			{Workload: "shop/db", Kind: "StatefulSet", Volumes: []upgrade.LostVolume{
				{Type: upgrade.VolumePVC, Name: "data-db-0", Nodes: node, Allowed: true, Deleted: true},
				{Type: upgrade.VolumePVC, Name: "wal-db-0", Nodes: node, Allowed: true, Uncertain: true},
				{Type: upgrade.VolumeEmptyDir, Name: "storage", Nodes: node, Allowed: true, Evicted: true},
			}},
		},
		Scratch: []upgrade.WorkloadScratch{{Workload: "kube-system/metrics-server", Kind: "Deployment", Volumes: []string{"certs", "tmp"}}},
	}
	assert.Contains(t, renderPlan(plan, "lab"), `
Data of other workloads that goes with the nodes:
  kube-system/etcd (static pod)
    blocks   hostPath /var/lib/etcd on old-0 and 2 more nodes: its loss is not allowed
  shop/db (StatefulSet)
    DELETES  PVC data-db-0 on old-0, once the machine is proven gone
    LOSES    PVC wal-db-0 on old-0, unless it is on the network; the PVC is not deleted
    LOSES    emptyDir storage on old-0, when its pod is evicted

Scratch space that goes with its pods:
  kube-system/metrics-server (Deployment): certs, tmp
`)

	for i := range 100 {
		plan.Losses = append(plan.Losses, upgrade.WorkloadData{Volumes: []upgrade.LostVolume{{Name: fmt.Sprint("data-", i)}}})
		plan.Scratch = append(plan.Scratch, upgrade.WorkloadScratch{})
	}
	assert.Contains(t, renderPlan(plan, "lab"), "data-99")
	assert.Contains(t, renderPlan(plan, "lab"), "and that of 51 more workloads, which -o json lists")
}
