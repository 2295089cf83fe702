package kubernetes_test

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/wire"
)

func TestRealClientMovesABrokerAndLeavesNoAnnotationOrTaint(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		ctx, old, untouched := t.Context(), w.process(0), w.Node("node-0").DeepCopy()
		machine := model.MachineOf(untouched)
		denied, err := w.kube.MissingPermissions(ctx, kube.Needs{BrokerNamespaces: []string{namespace}})
		require.NoError(t, err)
		require.Empty(t, denied)
		require.NoError(t, w.kube.LockNodes(ctx, owner, []string{"node-0"}, nil))
		_, err = w.kube.Cordon(ctx, owner, machine)
		require.NoError(t, err)

		objects, err := w.kube.Read(ctx, kube.Scope{Node: "node-0", ForPlanning: true})
		require.NoError(t, err)
		require.Len(t, objects.Pods, 1)
		pvcs := objects.PVCsOn(objects.Node("node-0"))
		require.Len(t, pvcs, 1)
		require.NoError(t, w.kube.DeletePVC(ctx, pvcs[0]))
		w.advance(time.Minute)
		require.Equal(t, pvcs[0].UID, w.pvc().UID, "its pod protects it")

		require.NoError(t, w.kube.DeletePod(ctx, &objects.Pods[0]))
		w.advance(time.Minute)
		w.requireReadyOn("node-3", w.broker(0))
		require.Equal(t, process{disk: old.disk, ended: true}, *old)
		require.Nil(t, old.disk.Data)
		require.Equal(t, w.broker(0).UID, w.process(0).disk.Data, "it began on an empty disk")
		require.Equal(t, []string{
			"node changed by Decant", "node changed by Decant", "PVC deleted by Decant", "pod deleted by Decant", "disk erased by Decant",
		}, w.changes)

		require.NoError(t, w.kube.ReleaseNodes(ctx, owner))
		w.advance(2 * time.Second)
		require.Empty(t, w.Node("node-0").Annotations)
		require.Empty(t, w.Node("node-0").Spec.Taints)
		require.False(t, w.Node("node-0").Spec.Unschedulable)
		require.True(t, w.Idle())
	})
}

func TestPreconditionsStopALateRequest(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		ctx, pvc, pod, node := t.Context(), w.pvc(), w.broker(0), w.Node("node-0")
		fenced, err := w.kube.FencePVCDeletion(ctx, model.NodeLocalPod{Namespace: namespace, PVCs: []model.PVC{{Name: pvc.Name, UID: pvc.UID}}})
		require.NoError(t, err)
		require.True(t, fenced)
		require.True(t, apierrors.IsConflict(w.kube.DeletePVC(ctx, pvc)))

		w.DeletePod(namespace, pod.Name)
		w.Cordon(node.Name, true)
		w.advance(time.Minute)
		w.changes = nil
		require.NoError(t, w.kube.ForceDeletePod(ctx, pod))
		require.NoError(t, w.kube.DeleteNode(ctx, model.Machine{Node: node.Name, UID: "another"}))
		stale := `{"metadata":{"resourceVersion":"` + node.ResourceVersion + `"},"spec":{"unschedulable":null}}`
		_, err = w.kube.API().CoreV1().Nodes().Patch(ctx, node.Name, types.StrategicMergePatchType, []byte(stale), metav1.PatchOptions{})
		require.True(t, apierrors.IsConflict(err))
		require.Empty(t, w.changes)
	})
}

func TestAChangeIsAnnouncedBeforeItTakesEffect(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		pvc, announced := w.pvc(), 0
		w.BeforeChange = func(change kubernetes.Change) {
			announced++
			require.Nil(t, w.pvc().DeletionTimestamp)
			require.Equal(t, pvc.UID, *change.Preconditions.UID)
			require.Same(t, w.process(0).disk, change.Disk)
		}
		require.NoError(t, w.kube.DeletePVC(t.Context(), pvc))
		require.Equal(t, 1, announced)
	})
}

func TestALockHasOneOwnerAndOneWriter(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		ctx, cluster := t.Context(), model.ClusterRef{Namespace: namespace, Name: "broker", ID: "id"}
		require.NoError(t, w.kube.LockCluster(ctx, owner, cluster))
		require.ErrorContains(t, w.kube.LockCluster(ctx, kube.Owner{Upgrade: "april"}, cluster), "held by upgrade march")
		holders, err := w.kube.ClusterLockHolders(ctx, namespace)
		require.NoError(t, err)
		require.Equal(t, map[string]string{"streaming/broker": "march"}, holders)

		stale, err := w.kube.RequireLock(ctx, owner, cluster)
		require.NoError(t, err)
		fresh, err := w.kube.RequireLock(ctx, owner, cluster)
		require.NoError(t, err)
		require.NoError(t, fresh.Save(ctx, "newer"))
		require.True(t, apierrors.IsConflict(stale.Save(ctx, "older")))
		require.NoError(t, w.kube.UnlockCluster(ctx, owner, cluster))
		require.Equal(t, []string{"lock created by Decant", "lock changed by Decant", "lock deleted by Decant"}, w.changes)
		require.Empty(t, w.ConfigMaps())
	})
}

func TestARequestTakesEffectOnlyWhenTheTransportServesIt(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		var late wire.Serve
		client := kubetest.New(w.Client(func(_ context.Context, request wire.Request, serve wire.Serve) error {
			require.Equal(t, wire.Request{To: wire.Kubernetes, Verb: "delete", Subject: "claim streaming/datadir-broker-0", IsWrite: true}, request)
			late = serve
			return errors.New("timed out")
		}))
		pvc := w.pvc().DeepCopy()
		require.EqualError(t, client.DeletePVC(t.Context(), pvc), "timed out")
		require.Nil(t, w.pvc().DeletionTimestamp)
		pvc.UID = "changed after it was sent"
		require.NoError(t, late(0))
		require.NotNil(t, w.pvc().DeletionTimestamp)
	})
}

func TestEviction(t *testing.T) {
	granted := func(w *world, pod *corev1.Pod) bool {
		refusal, err := w.kube.Evict(w.tb.Context(), pod)
		require.NoError(w.tb, err)
		require.True(w.tb, refusal == nil || refusal.Temporary)
		return refusal == nil
	}
	for name, test := range map[string]func(*testing.T, *world){
		"only a real eviction uses up the PDB, until the pod is back": func(t *testing.T, w *world) {
			refusal, err := w.kube.DryRunEvict(t.Context(), w.broker(1))
			require.NoError(t, err)
			require.Nil(t, refusal)
			require.True(t, granted(w, w.broker(0)))
			require.False(t, granted(w, w.broker(1)))
			require.True(t, granted(w, w.broker(0)), "it is terminating")
			require.Equal(t, []string{"pod evicted by Decant"}, w.changes)
			w.advance(10 * time.Second)
			require.True(t, granted(w, w.broker(1)))
		},
		"a stale UID uses up the PDB for two minutes": func(t *testing.T, w *world) {
			stale := w.broker(0).DeepCopy()
			stale.UID = "earlier"
			granted(w, stale)
			require.Empty(t, w.changes)
			w.advance(119 * time.Second)
			require.False(t, granted(w, w.broker(1)))
			w.advance(time.Second)
			require.True(t, granted(w, w.broker(1)))
		},
		"an unready pod is evicted only while the PDB is met": func(t *testing.T, w *world) {
			w.process(0).unready, w.process(1).unready = true, true
			w.advance(2 * time.Second)
			require.False(t, granted(w, w.broker(0)))
			w.process(1).unready = false
			w.advance(2 * time.Second)
			require.False(t, granted(w, w.broker(1)))
			require.True(t, granted(w, w.broker(0)))
		},
		"a pending pod bypasses the PDB": func(t *testing.T, w *world) {
			w.Cordon("node-0", true)
			w.DeletePod(namespace, "broker-0")
			w.process(1).unready = true
			w.advance(10 * time.Second)
			require.True(t, granted(w, w.broker(0)))
			require.Nil(t, w.broker(0))
		},
		"two PDBs are an error": func(t *testing.T, w *world) {
			w.AddWorkload(kubernetes.Workload{Namespace: namespace, Name: "twin", Labels: w.StatefulSets()[0].Labels, MaxUnavailable: new(int32(1))})
			refusal, err := w.kube.Evict(t.Context(), w.broker(0))
			require.NoError(t, err)
			require.False(t, refusal.Temporary)
			require.Contains(t, refusal.Message, "more than one")
		},
	} {
		t.Run(name, func(t *testing.T) { simulate(t, nil, test) })
	}
}

func TestWatchesWakeTheClientAndFeedItsInformer(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		ctx := t.Context()
		require.NoError(t, w.kube.LockNodes(ctx, owner, []string{"node-0"}, nil))
		down, err := w.kube.NotReadyNodes(ctx, owner)
		require.NoError(t, err)
		require.Empty(t, down)
		synctest.Wait()
		woken := w.kube.WatchDrain(ctx, "node-1")
		w.PowerOff("node-0")
		w.advance(time.Minute)
		down, err = w.kube.NotReadyNodes(ctx, owner)
		require.NoError(t, err)
		require.Equal(t, []model.PoolNode{{Name: "node-0", Rack: "zone-0"}}, down)

		require.Empty(t, woken)
		w.DeletePod(namespace, "broker-1")
		w.advance(time.Second)
		require.Len(t, woken, 1)
	})
}

func TestAWatchLagsAndEndsWhenNobodyReadsIt(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		nodes := w.Client(func(_ context.Context, _ wire.Request, serve wire.Serve) error { return serve(5 * time.Second) }).CoreV1().Nodes()
		listed, err := nodes.List(t.Context(), metav1.ListOptions{})
		require.NoError(t, err)
		since := metav1.ListOptions{ResourceVersion: listed.ResourceVersion}
		w.DeleteNode("node-3")
		watcher, err := nodes.Watch(t.Context(), since)
		require.NoError(t, err)
		w.advance(4 * time.Second)
		require.Empty(t, watcher.ResultChan())
		w.advance(time.Second)
		require.Equal(t, watch.Deleted, (<-watcher.ResultChan()).Type)

		for i := range 600 {
			w.Cordon("node-0", i%2 == 0)
			w.advance(time.Second)
		}
		for range watcher.ResultChan() { // this would hang if the watch were still open
		}
		_, err = nodes.Watch(t.Context(), since)
		require.True(t, apierrors.IsResourceExpired(err))

		watcher, err = nodes.Watch(t.Context(), metav1.ListOptions{FieldSelector: "metadata.name=none"})
		require.NoError(t, err)
		w.EndWatches()
		_, open := <-watcher.ResultChan()
		require.False(t, open)
	})
}

func BenchmarkListPods(b *testing.B) {
	w := newWorld(b, nil)
	for b.Loop() {
		_, _ = w.kube.Pods(b.Context(), namespace)
	}
}

func BenchmarkPatchNode(b *testing.B) {
	w := newWorld(b, nil)
	w.BeforeChange = nil
	for b.Loop() {
		for _, patch := range []string{`{"spec":{"unschedulable":true}}`, `{"spec":{"unschedulable":null}}`} {
			_, _ = w.kube.API().CoreV1().Nodes().Patch(b.Context(), "node-0", types.StrategicMergePatchType, []byte(patch), metav1.PatchOptions{})
		}
	}
}

func BenchmarkIdleStep(b *testing.B) {
	w := newWorld(b, nil)
	for b.Loop() {
		w.Step()
	}
}

func BenchmarkRestartPod(b *testing.B) {
	w := newWorld(b, nil)
	for b.Loop() {
		w.DeletePod(namespace, "broker-0")
		w.StepUntilQuiet()
	}
}
