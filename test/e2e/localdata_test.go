package e2e

// These tests cover the data of other workloads on the upgraded nodes.

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

const databaseAndAddon = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: postgres}
spec:
  selector: {matchLabels: {app: postgres}}
  template:
    metadata: {labels: {app: postgres}}
    spec: {containers: [{name: main, image: "postgres:17", volumeMounts: [{name: data, mountPath: /data}]}]}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: addon}
spec:
  selector: {matchLabels: {app: addon}}
  template:
    metadata: {labels: {app: addon}}
    spec:
      containers: [{name: addon, image: addon, volumeMounts: [{name: tmp, mountPath: /tmp}]}]
      volumes: [{name: tmp, emptyDir: {}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: metrics}
spec:
  selector: {matchLabels: {app: metrics}}
  template:
    metadata: {labels: {app: metrics}}
    spec:
      containers: [{name: metrics, image: metrics, volumeMounts: [{name: storage, mountPath: /metrics}]}]
      volumes: [{name: storage, emptyDir: {}}]
`

func TestAnotherWorkloadsLocalDataIsDeletedOnlyIfAllowed(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 1, PlainMaxUnavailable: lab.NoPDB})
	r.shell("kubectl apply -f " + r.tempFile(databaseAndAddon) + " && kubectl rollout status statefulset/postgres && kubectl wait --for=condition=Available deployment/addon deployment/metrics")
	request := []string{"--nodes", "plain-0", "--provider", "lab"}
	plan := r.plan(3, request...)
	require.Len(t, plan.Blockers, 2)
	assert.Equal(t, "default/postgres: this StatefulSet would lose its data in PVC data-postgres-0 on plain-0", plan.Blockers[1].String())
	assert.Equal(t, []upgrade.WorkloadScratch{{Workload: "default/addon", Kind: "Deployment", Volumes: []string{"tmp"}}}, plan.Scratch)

	request = append(request, "--allow-data-loss-of", plan.Blockers[0].Subject+","+plan.Blockers[1].Subject)
	r.denials.expected.Store(true)
	assert.Equal(t, "Decant lacks permission to delete persistentvolumeclaims in default", blockerOf(t, r.plan(3, request...), upgrade.ReasonPermission).Message)
	r.release.values.LocalDiskNamespaces = []string{"default"}
	r.ensureRelease()
	r.denials.expected.Store(false)
	assert.Contains(t, r.decant(0, append([]string{"plan"}, request...)...).stdout.String(), "DELETES  PVC data-postgres-0 on plain-0, once the machine is proven gone")

	lost := r.shell("kubectl get pvc data-postgres-0 -o jsonpath={.metadata.uid}")
	r.startWorker()
	r.start(request...)
	status := r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Empty(t, status.Notes)
	r.eventually("the database to run on the new machine", func(ctx context.Context) bool {
		pod, err := r.Client.CoreV1().Pods("default").Get(ctx, "postgres-0", metav1.GetOptions{})
		return err == nil && pod.Spec.NodeName == status.Nodes[0].NewMachine && pod.Status.Phase == "Running"
	})
	assert.NotEqual(t, lost, r.shell("kubectl get pvc data-postgres-0 -o jsonpath={.metadata.uid}"))
	_, report, _ := strings.Cut(r.decant(0, "report", id).stdout.String(), "Data of other workloads")
	assert.Contains(t, report, "PVC data-postgres-0 of StatefulSet default/postgres on plain-0: deleted")
	assert.Contains(t, report, "provider lab says that the machine is gone")
}

// The test plays CloudNativePG's operator, which relabels the pods when it switches over.
func TestADrainWaitsForAnOperatorToSatisfyItsPDB(t *testing.T) {
	const owner = `ownerReferences: [{apiVersion: postgresql.cnpg.io/v1, kind: Cluster, name: db, controller: true, uid: 11111111-1111-1111-1111-111111111111}]`
	instance := func(name, role, node string) string {
		return `{apiVersion: v1, kind: Pod, metadata: {name: ` + name + `, labels: {cnpg.io/cluster: db, cnpg.io/instanceRole: ` + role + `}, ` + owner + `},
  spec: {nodeName: ` + node + `, containers: [{name: postgres, image: postgres}]}}` + "\n---\n"
	}
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2, PlainMaxUnavailable: lab.NoPDB})
	r.shell("kubectl apply -f " + r.tempFile(instance("db-1", "primary", "plain-0")+instance("db-2", "replica", "plain-1")+
		`{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: db-primary, `+owner+`},
  spec: {minAvailable: 1, selector: {matchLabels: {cnpg.io/cluster: db, cnpg.io/instanceRole: primary}}}}`) +
		` && kubectl wait --for=jsonpath='{.status.currentHealthy}'=1 pdb/db-primary`)
	r.startWorker()
	r.start("--nodes", "plain-0", "--provider", "lab-reboot")
	r.awaitWaitingFor("plain-0", "permission to evict default/db-1")
	assert.Equal(t, []string{"plain-0"}, r.cordonedNodes())
	r.shell("kubectl label --overwrite pod db-1 cnpg.io/instanceRole=replica && kubectl label --overwrite pod db-2 cnpg.io/instanceRole=primary")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}
