package kubernetes_test

import (
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/test/sim/kubernetes"
)

func TestAPodWithALocalDiskStaysPendingUntilItToleratesTheCordon(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		disk := w.process(0).disk
		w.Cordon("node-0", true)
		w.DeletePod(namespace, "broker-0")
		w.advance(time.Minute)
		w.requireUnscheduled("1 node(s) were unschedulable", w.broker(0))
		require.NoError(t, w.kube.TolerateCordon(t.Context(), w.broker(0)))
		w.advance(5 * time.Second)
		w.requireReadyOn("node-0", w.broker(0))
		require.Same(t, disk, w.process(0).disk)
	})
}

func TestStorage(t *testing.T) {
	for storage, want := range map[kubernetes.Storage]struct {
		kinds []inventory.VolumeKind
		kept  bool
	}{kubernetes.Network: {[]inventory.VolumeKind{inventory.VolumeNetwork}, true}, kubernetes.EmptyDir: {}} {
		t.Run(string(storage), func(t *testing.T) {
			simulate(t, func(set *kubernetes.StatefulSet) { set.Storage, set.Replicas = storage, 1 }, func(t *testing.T, w *world) {
				var kinds []inventory.VolumeKind
				for _, volume := range w.Volumes() {
					kinds = append(kinds, inventory.Objects{}.KindOf(volume))
				}
				require.Equal(t, want.kinds, kinds)
				disk := w.process(0).disk
				w.Cordon("node-0", true)
				w.DeletePod(namespace, "broker-0")
				w.advance(time.Minute)
				w.requireReadyOn(map[bool]string{true: "node-3", false: "node-1"}[want.kept], w.broker(0))
				require.Equal(t, want.kept, disk == w.process(0).disk)
				require.Equal(t, want.kept, disk.Data != nil)
			})
		})
	}
}

func TestARetainedVolumeKeepsItsData(t *testing.T) {
	simulate(t, func(set *kubernetes.StatefulSet) { set.Retain = true }, func(t *testing.T, w *world) {
		disk := w.process(0).disk
		w.DeletePVC(namespace, "datadir-broker-0")
		w.DeletePod(namespace, "broker-0")
		w.advance(time.Minute)
		require.NotSame(t, disk, w.process(0).disk)
		require.NotNil(t, disk.Data)
		require.Len(t, w.Volumes(), 4)
	})
}

func TestOnlyAnOldControllerLeavesAPodWithoutItsPVC(t *testing.T) {
	for _, old := range []bool{false, true} {
		simulate(t, nil, func(t *testing.T, w *world) {
			w.SkipsPVCRecreation = old
			w.DeletePod(namespace, "broker-0")
			w.advance(time.Second)
			w.DeletePVC(namespace, "datadir-broker-0")
			w.advance(time.Second)
			require.NotNil(t, w.broker(0))
			require.Nil(t, w.pvc())
			w.advance(time.Minute)
			if old {
				w.requireUnscheduled("not found", w.broker(0))
				require.NoError(t, w.kube.DeleteUnstartedPod(t.Context(), w.broker(0)))
				w.advance(time.Minute)
			}
			w.requireReadyOn("node-0", w.broker(0))
		})
	}
}

func TestAnOrderedSetWaitsForItsLowestUnreadyPod(t *testing.T) {
	for _, ordered := range []bool{false, true} {
		simulate(t, func(set *kubernetes.StatefulSet) { set.Ordered = ordered }, func(t *testing.T, w *world) {
			w.process(0).unready = true
			w.DeletePod(namespace, "broker-2")
			w.advance(time.Minute)
			require.Equal(t, ordered, w.broker(2) == nil)
			w.process(0).unready = false
			w.advance(time.Minute)
			w.requireReadyOn("node-2", w.broker(2))
		})
	}
}

func TestScalingRespectsAntiAffinityAndKeepsPVCs(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		require.NoError(t, w.kube.Scale(t.Context(), owner, namespace, "broker", 3, 5))
		w.advance(time.Minute)
		w.requireReadyOn("node-3", w.broker(3))
		w.requireUnscheduled("4 node(s) didn't match pod anti-affinity rules", w.broker(4))
		w.Scale(namespace, "broker", 3)
		w.advance(time.Minute)
		require.Len(t, w.Pods(), 3)
		require.Len(t, w.PVCs(), 5)
		require.Equal(t, []string{
			"StatefulSet changed by Decant", "StatefulSet changed by a person", "pod deleted by Kubernetes", "pod deleted by Kubernetes",
		}, w.changes)
	})
}

func TestAReplacementPodAvoidsPreferNoScheduleNodesIfItCan(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		w.AddWorkload(kubernetes.Workload{Namespace: "web", Name: "shop", Replicas: 1})
		w.StepUntilQuiet()
		w.requireReadyOn("node-3", w.Pods()[3])
		for _, step := range []struct {
			avoid []string
			node  string
		}{{[]string{"node-0", "node-3"}, "node-1"}, {[]string{"node-0", "node-1", "node-2", "node-3"}, "node-3"}} {
			require.NoError(t, w.kube.SetAvoidTaints(t.Context(), owner, step.avoid))
			w.DeletePod("web", w.Pods()[3].Name)
			w.advance(10 * time.Second)
			w.requireReadyOn(step.node, w.Pods()[3])
		}
	})
}

func TestAProcessThatDoesNotStopIsKilledAfterItsGracePeriod(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		unresponsive := w.process(0)
		unresponsive.ignoresStop = true
		w.DeletePod(namespace, "broker-0")
		w.advance(30 * time.Second)
		require.False(t, unresponsive.ended)
		w.advance(time.Second)
		require.True(t, unresponsive.killed)
		require.Nil(t, w.broker(0))
	})
}

func TestADeadNodeKeepsItsPodUntilTheNodeIsDeleted(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		pod, disk := w.broker(0), w.process(0).disk
		w.Destroy("node-0")
		require.Nil(t, disk.Data)
		w.advance(49 * time.Second)
		require.True(t, kubernetes.NodeReady(w.Node("node-0")))
		w.advance(time.Second)
		ready := w.Node("node-0").Status.Conditions[0]
		require.Equal(t, corev1.ConditionUnknown, ready.Status)
		require.True(t, ready.LastTransitionTime.Time.Equal(time.Now()))
		require.False(t, kubernetes.PodReady(w.broker(0)))
		w.advance(5 * time.Minute)
		require.Nil(t, w.broker(0).DeletionTimestamp)
		w.advance(time.Hour)
		require.NotNil(t, w.broker(0).DeletionTimestamp)
		require.Equal(t, pod.UID, w.broker(0).UID)
		require.True(t, w.Idle())

		w.DeleteNode("node-0")
		w.advance(time.Minute)
		w.requireUnscheduled("volume node affinity conflict", w.broker(0))
		require.Equal(t, []string{
			"machine destroyed by a person", "disk erased by a person", "pod deleted by Kubernetes", "node deleted by a person", "pod forced by Kubernetes",
		}, w.changes)
	})
}

func TestNoPodIsEvictedWhileEveryNodeIsDown(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		for _, machine := range w.Machines() {
			w.DisconnectKubelet(machine.Name, true)
		}
		w.advance(time.Hour)
		require.False(t, kubernetes.PodReady(w.broker(0)))
		require.Empty(t, w.changes)
		w.DisconnectKubelet("node-0", false)
		w.advance(5 * time.Second)
		w.requireReadyOn("node-0", w.broker(0))
		require.Empty(t, w.Node("node-0").Spec.Taints)
	})
}

func TestOutOfServiceForcesThePodsOfANodeThatIsDown(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		w.PowerOff("node-0")
		w.Taint("node-0", corev1.Taint{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}, true)
		w.advance(time.Minute)
		w.requireUnscheduled("untolerated taint", w.broker(0))
	})
}

func TestAForceDeletedPodKeepsRunningWhileItsMachineIsIsolated(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		cutOff := w.process(0)
		w.Isolate("node-0", true)
		w.advance(time.Minute)
		require.NoError(t, w.kube.ForceDeletePod(t.Context(), w.broker(0)))
		require.NoError(t, w.kube.DeletePVC(t.Context(), w.pvc()))
		w.advance(time.Minute)
		w.requireReadyOn("node-3", w.broker(0))
		require.Equal(t, process{disk: cutOff.disk, isolated: true}, *cutOff)
		require.NotNil(t, cutOff.disk.Data)

		w.Isolate("node-0", false)
		w.advance(5 * time.Second)
		require.Equal(t, process{disk: cutOff.disk, ended: true}, *cutOff)
		require.Equal(t, []string{"pod forced by Decant", "PVC deleted by Decant", "disk erased by Decant"}, w.changes)
	})
}

func TestARebootKeepsTheNodeAndThePod(t *testing.T) {
	for _, wipes := range []bool{false, true} {
		simulate(t, nil, func(t *testing.T, w *world) {
			node, pod, first := w.Node("node-0"), w.broker(0), w.process(0)
			first.disk.Data = "records"
			w.Reboot("node-0", kubernetes.RebootOptions{Duration: 90 * time.Second, Version: "v1.34.0", WipesDisks: wipes})
			require.True(t, first.killed)
			w.advance(2 * time.Minute)
			w.requireReadyOn("node-0", w.broker(0))
			after := w.Node("node-0")
			require.Equal(t, []any{node.UID, pod.UID, "v1.34.0"}, []any{after.UID, w.broker(0).UID, after.Status.NodeInfo.KubeletVersion})
			require.NotEqual(t, node.Status.NodeInfo.BootID, after.Status.NodeInfo.BootID)
			require.NotEqual(t, pod.Status.PodIP, w.broker(0).Status.PodIP)
			require.Equal(t, wipes, w.process(0).disk.Data != "records")
		})
	}
}

func TestACrashedProcessRestartsInItsPod(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		pod, first := w.broker(0), w.process(0)
		w.CrashPod(namespace, pod.Name)
		w.advance(5 * time.Second)
		require.True(t, first.killed)
		require.NotSame(t, first, w.Process(pod.UID))
		w.requireReadyOn("node-0", w.broker(0))
		require.Equal(t, pod.Status.PodIP, w.broker(0).Status.PodIP)
	})
}

func TestADeletedNodeReturnsOnlyWithAReboot(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		node := w.Node("node-0")
		w.DeleteNode("node-0")
		w.advance(time.Hour)
		require.Nil(t, w.Node("node-0"))
		w.PowerOff("node-0")
		w.PowerOn("node-0")
		w.advance(time.Minute)
		require.NotEqual(t, node.UID, w.Node("node-0").UID)
		w.requireReadyOn("node-0", w.broker(0))
	})
}

func TestTheSameCallsLeaveTheSameState(t *testing.T) {
	states := map[string]bool{}
	for range 10 {
		simulate(t, nil, func(t *testing.T, w *world) {
			for i := range 3 {
				w.AddWorkload(kubernetes.Workload{Namespace: "web", Name: fmt.Sprint("shop-", i), Replicas: 5, AntiAffinity: true, MaxUnavailable: new(int32(1))})
			}
			w.advance(time.Minute)
			w.Destroy("node-1")
			w.Cordon("node-2", true)
			w.advance(10 * time.Minute)
			objects, err := w.kube.Read(t.Context(), kube.Scope{ForPlanning: true})
			require.NoError(t, err)
			state, err := json.Marshal(objects)
			require.NoError(t, err)
			states[string(state)] = true
		})
	}
	require.Len(t, states, 1)
}
