package preflight

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/workload/kinds"
	"github.com/decant/decant/upgrade"
)

// fixture is the move of one broker off a node that is rebooted, with a fake API server that admits everything. The
// tests in test/e2e use a real API server.
type fixture struct {
	API
	Work
	inventory.Objects
	quotas []corev1.ResourceQuota
	admit  func(*corev1.Pod) error
}

func parse[T any](t *testing.T, text string) (object T) {
	require.NoError(t, yaml.UnmarshalStrict([]byte(strings.ReplaceAll(text, "\t", " ")), &object))
	return object
}

func newFixture(t *testing.T) *fixture {
	const (
		containers = `containers: [{name: broker, resources: {requests: {memory: 4Gi}}}]`
		size       = `storageClassName: nvme, resources: {requests: {storage: 100Gi}}`
	)
	f := &fixture{admit: func(*corev1.Pod) error { return nil }}
	f.Kinds = kinds.All
	f.Objects.Nodes = parse[[]corev1.Node](t, `[{metadata: {name: old, labels: {kubernetes.io/hostname: old}}, status: {allocatable: {memory: 8Gi}, conditions: [{type: Ready, status: "True"}]}}]`)
	f.StatefulSets = parse[[]appsv1.StatefulSet](t, `[{metadata: {namespace: ns, name: broker}, spec: {template: {spec: {`+containers+`}},
		volumeClaimTemplates: [{metadata: {name: data}, spec: {`+size+`}}]}}]`)
	f.Pods = parse[[]corev1.Pod](t, `[{metadata: {namespace: ns, name: broker-0, ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: broker, controller: true}]},
		spec: {nodeName: old, `+containers+`, volumes: [{name: data, persistentVolumeClaim: {claimName: data-broker-0}}]}}]`)
	f.PVCs = parse[[]corev1.PersistentVolumeClaim](t, `[{metadata: {namespace: ns, name: data-broker-0, uid: pvc}, spec: {volumeName: pv, `+size+`}}]`)
	f.Volumes = parse[[]corev1.PersistentVolume](t, `[{metadata: {name: pv, annotations: {pv.kubernetes.io/provisioned-by: lvm}}, spec: {storageClassName: nvme, capacity: {storage: 100Gi},
		local: {path: /mnt}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [old]}]}]}}}}]`)
	f.StorageClasses = parse[[]storagev1.StorageClass](t, `[{metadata: {name: nvme}, provisioner: lvm}]`)
	f.Work = Work{Request: upgrade.Request{}.WithDefaults(), Nodes: []model.NodeDecision{{Machine: model.Machine{Node: "old"}, Action: model.MachineReboot, Members: []model.Member{{
		Cluster: model.ClusterRef{Namespace: "ns"}, StatefulSet: "broker", Pod: "broker-0", Node: "old", DiskAction: upgrade.FateMove, Storage: model.StorageLocalPVC,
		PVCs: []model.PVC{{Name: "data-broker-0", UID: "pvc", Volume: "pv"}},
	}}}}}
	return f
}

func (f *fixture) DryRunCreatePod(_ context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	return pod, f.admit(pod)
}

func (*fixture) DryRunCreatePVC(_ context.Context, pvc *corev1.PersistentVolumeClaim) (*corev1.PersistentVolumeClaim, error) {
	return pvc, nil
}

func (*fixture) DryRunDeletePVC(context.Context, *corev1.PersistentVolumeClaim) error { return nil }

func (*fixture) DryRunEvict(context.Context, *corev1.Pod) (*kube.Refusal, error) { return nil, nil }

func (*fixture) DependsOnCaller(context.Context, string) (bool, error) { return false, nil }

func (f *fixture) Quotas(context.Context, string) ([]corev1.ResourceQuota, error) {
	return f.quotas, nil
}

func (*fixture) Secret(context.Context, string, string) (map[string][]byte, error) {
	return map[string][]byte{"tls.crt": nil}, nil
}

func (f *fixture) template() *corev1.PodSpec { return &f.StatefulSets[0].Spec.Template.Spec }

func (f *fixture) run(t *testing.T) (Findings, error) {
	return Run(t.Context(), f.Work, Environment{API: f, Snapshot: observed.Snapshot{Objects: f.Objects}, AsWorker: true, Finalizers: []string{"example.com/known"}})
}

func TestRunFindsBlockersAndNotes(t *testing.T) {
	forbidden := func(message string) func(*fixture) {
		return func(f *fixture) {
			f.admit = func(*corev1.Pod) error {
				return apierrors.NewForbidden(corev1.Resource("pods"), "try", errors.New(message))
			}
		}
	}
	fullQuota := func(f *fixture) {
		forbidden("exceeded quota: memory, requested: requests.memory=4Gi")(f)
		f.quotas = parse[[]corev1.ResourceQuota](t, `[{metadata: {name: full}, status: {hard: {requests.memory: 4Gi, requests.storage: 100Gi}, used: {requests.memory: 4Gi, requests.storage: 100Gi}}}]`)
	}
	asksFor := func(f *fixture, memory string) {
		f.template().Containers[0].Resources.Requests[corev1.ResourceMemory] = resource.MustParse(memory)
	}
	withOtherPod := func(change func(*corev1.Pod)) func(*fixture) {
		return func(f *fixture) {
			pod := parse[corev1.Pod](t, `{metadata: {namespace: ns, name: app, ownerReferences: [{kind: ReplicaSet, name: app, controller: true}]}, spec: {nodeName: old, containers: [{name: app}]}}`)
			change(&pod)
			f.Pods = append(f.Pods, pod)
		}
	}
	for name, c := range map[string]struct {
		arrange      func(*fixture)
		blocks, note string
	}{
		"nothing blocks":                       {arrange: func(*fixture) {}},
		"the old pod frees the quota":          {arrange: fullQuota, note: "too full"},
		"the new pod needs more than it frees": {arrange: func(f *fixture) { fullQuota(f); asksFor(f, "5Gi") }, blocks: "would exceed ResourceQuota full", note: "too full"},
		"RBAC forbids the dry run":             {arrange: forbidden(`User "decant" cannot create resource "pods" in API group "" in the namespace "ns"`), note: "lacks permission to create pods in ns"},
		"a drain has begun the move":           {arrange: func(f *fixture) { asksFor(f, "9Gi"); f.Request.Trigger = upgrade.TriggerDrain }, note: "emptied in any case"},
		"a pod that will be drained takes room": {arrange: withOtherPod(func(pod *corev1.Pod) {
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"memory": resource.MustParse("7Gi")}
		})},
		"a webhook makes the pod too large": {arrange: func(f *fixture) {
			f.admit = func(pod *corev1.Pod) error {
				pod.Spec.Containers = append(pod.Spec.Containers, pod.Spec.Containers[0], pod.Spec.Containers[0])
				return nil
			}
		}, blocks: "requests 12Gi of memory"},
		"the template has only a limit": {arrange: func(f *fixture) {
			f.template().Containers[0].Resources = parse[corev1.ResourceRequirements](t, `{limits: {memory: 64Gi}}`)
		}, blocks: "requests 64Gi of memory"},
		"the quota hides a toleration that a webhook adds": {arrange: func(f *fixture) {
			fullQuota(f)
			f.Objects.Nodes[0].Spec.Taints, f.Pods[0].Spec.Tolerations = []corev1.Taint{{Key: "pool", Effect: "NoSchedule"}}, []corev1.Toleration{{Key: "pool"}}
			f.StatefulSets[0].Status.UpdateRevision, f.Pods[0].Labels = "1", map[string]string{appsv1.StatefulSetRevisionLabel: "1"}
		}, note: "too full"},
		"a daemon of low priority is preempted": {arrange: withOtherPod(func(pod *corev1.Pod) {
			pod.OwnerReferences[0].Kind, pod.Spec.Priority = "DaemonSet", new(int32(-1))
			pod.Spec.Containers[0].Resources.Requests = corev1.ResourceList{"memory": resource.MustParse("7Gi")}
		})},
		"a projected Secret lacks a key": {arrange: func(f *fixture) {
			f.template().Volumes = parse[[]corev1.Volume](t, `[{name: tls, projected: {sources: [{secret: {name: tls, items: [{key: tls.crt, path: a}, {key: tls.key, path: b}]}}]}}]`)
		}, blocks: "the key tls.key of Secret tls"},
		"the node has a new taint":           {arrange: func(f *fixture) { f.Objects.Nodes[0].Spec.Taints = []corev1.Taint{{Key: "gpu", Effect: "NoSchedule"}} }, blocks: "the taint gpu"},
		"the template names a missing class": {arrange: func(f *fixture) { f.StatefulSets[0].Spec.VolumeClaimTemplates[0].Spec.StorageClassName = new("typo") }, blocks: `no StorageClass "typo"`},
		"the volume was made by hand": {arrange: func(f *fixture) {
			f.StorageClasses[0].Provisioner, f.Volumes[0].Annotations = "kubernetes.io/no-provisioner", nil
		}, blocks: "has no free volume"},
		"the next pod tolerates everything":       {arrange: func(f *fixture) { f.template().Tolerations = []corev1.Toleration{{Operator: "Exists"}} }, blocks: "would tolerate a cordon"},
		"a finalizer that is known":               {arrange: func(f *fixture) { f.PVCs[0].Finalizers = []string{"kubernetes.io/pvc-protection", "example.com/known"} }},
		"another pod mounts the PVC":              {arrange: withOtherPod(func(pod *corev1.Pod) { pod.Spec.Volumes = newFixture(t).Pods[0].Spec.Volumes }), blocks: "also mounts PVC data-broker-0"},
		"another pod on the node has a finalizer": {arrange: withOtherPod(func(pod *corev1.Pod) { pod.Finalizers = []string{"example.com/slow"} }), blocks: "finalizer example.com/slow"},
		"another pod on the node sets nodeName": {arrange: withOtherPod(func(pod *corev1.Pod) {
			pod.ManagedFields = parse[[]metav1.ManagedFieldsEntry](t, `[{fieldsV1: {"f:spec": {"f:nodeName": {}}}}]`)
		}), blocks: "sets nodeName"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			c.arrange(f)
			findings, err := f.run(t)
			require.NoError(t, err)
			require.Equal(t, c.blocks != "", len(findings.Blockers) > 0, findings.Blockers)
			require.Contains(t, fmt.Sprint(findings.Blockers), c.blocks)
			require.Equal(t, c.note != "", len(findings.Notes) > 0, findings.Notes)
			require.Contains(t, fmt.Sprint(findings.Notes), c.note)
		})
	}
}

func TestRunFailsIfKubernetesDoesNotAnswer(t *testing.T) {
	f := newFixture(t)
	f.admit = func(*corev1.Pod) error { return context.DeadlineExceeded }
	_, err := f.run(t)
	require.ErrorIs(t, err, context.DeadlineExceeded)
}
