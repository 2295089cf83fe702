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

func TestALocalDiskPinsItsPodUntilItToleratesTheCordon(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		disk := w.process(0).disk
		w.Cordon("node-0", true)
		w.DeletePod(namespace, "broker-0")
		w.pass(time.Minute)
		w.requireUnscheduled("1 node(s) were unschedulable", w.broker(0))
		require.NoError(t, w.kube.TolerateCordon(t.Context(), w.broker(0)))
		w.pass(5 * time.Second)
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
				w.pass(time.Minute)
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
		w.DeleteClaim(namespace, "datadir-broker-0")
		w.DeletePod(namespace, "broker-0")
		w.pass(time.Minute)
		require.NotSame(t, disk, w.process(0).disk)
		require.NotNil(t, disk.Data)
		require.Len(t, w.Volumes(), 4)
	})
}

func TestTheClaimRaceStrandsAPodOnlyUnderAnOldController(t *testing.T) {
	for _, old := range []bool{false, true} {
		simulate(t, nil, func(t *testing.T, w *world) {
			w.ForgetsClaims = old
			w.DeletePod(namespace, "broker-0")
			w.pass(time.Second)
			w.DeleteClaim(namespace, "datadir-broker-0")
			w.pass(time.Second)
			require.NotNil(t, w.broker(0))
			require.Nil(t, w.claim())
			if w.pass(time.Minute); old {
				w.requireUnscheduled("not found", w.broker(0))
				require.NoError(t, w.kube.DeleteUnscheduled(t.Context(), w.broker(0)))
				w.pass(time.Minute)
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
			w.pass(time.Minute)
			require.Equal(t, ordered, w.broker(2) == nil)
			w.process(0).unready = false
			w.pass(time.Minute)
			w.requireReadyOn("node-2", w.broker(2))
		})
	}
}

func TestScalingKeepsPodsApartAndClaimsBehind(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		require.NoError(t, w.kube.Scale(t.Context(), owner, namespace, "broker", 3, 5))
		w.pass(time.Minute)
		w.requireReadyOn("node-3", w.broker(3))
		w.requireUnscheduled("4 node(s) didn't match pod anti-affinity rules", w.broker(4))
		w.Scale(namespace, "broker", 3)
		w.pass(time.Minute)
		require.Len(t, w.Pods(), 3)
		require.Len(t, w.Claims(), 5)
		require.Equal(t, []string{"StatefulSet changed by Decant", "StatefulSet changed by a person", "pod deleted by Kubernetes", "pod deleted by Kubernetes"}, w.facts)
	})
}

func TestAPlainPodIsReplacedAwayFromAnAvoidedNodeIfItCanBe(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		w.AddWorkload(kubernetes.Workload{Namespace: "web", Name: "shop", Replicas: 1})
		w.Settle()
		w.requireReadyOn("node-3", w.Pods()[3])
		for _, step := range []struct {
			avoid []string
			node  string
		}{{[]string{"node-0", "node-3"}, "node-1"}, {[]string{"node-0", "node-1", "node-2", "node-3"}, "node-3"}} {
			require.NoError(t, w.kube.Steer(t.Context(), owner, step.avoid))
			w.DeletePod("web", w.Pods()[3].Name)
			w.pass(10 * time.Second)
			w.requireReadyOn(step.node, w.Pods()[3])
		}
	})
}

func TestAProcessThatWillNotStopIsKilledAfterItsGrace(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		stubborn := w.process(0)
		stubborn.stubborn = true
		w.DeletePod(namespace, "broker-0")
		w.pass(30 * time.Second)
		require.False(t, stubborn.ended)
		w.pass(time.Second)
		require.True(t, stubborn.killed)
		require.Nil(t, w.broker(0))
	})
}

func TestADeadNodeKeepsItsPodUntilTheNodeIsDeleted(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		pod, disk := w.broker(0), w.process(0).disk
		w.Destroy("node-0")
		require.Nil(t, disk.Data)
		w.pass(49 * time.Second)
		require.True(t, kubernetes.NodeReady(w.Node("node-0")))
		w.pass(time.Second)
		ready := w.Node("node-0").Status.Conditions[0]
		require.Equal(t, corev1.ConditionUnknown, ready.Status)
		require.True(t, ready.LastTransitionTime.Time.Equal(time.Now()))
		require.False(t, kubernetes.PodReady(w.broker(0)))
		w.pass(5 * time.Minute)
		require.Nil(t, w.broker(0).DeletionTimestamp)
		w.pass(time.Hour)
		require.NotNil(t, w.broker(0).DeletionTimestamp)
		require.Equal(t, pod.UID, w.broker(0).UID)
		require.True(t, w.Quiet())

		w.DeleteNode("node-0")
		w.pass(time.Minute)
		w.requireUnscheduled("volume node affinity conflict", w.broker(0))
		require.Equal(t, []string{
			"machine destroyed by a person", "disk erased by a person", "pod deleted by Kubernetes", "node deleted by a person", "pod forced by Kubernetes",
		}, w.facts)
	})
}

func TestNoPodIsEvictedWhileEveryNodeIsDown(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		for _, machine := range w.Machines() {
			w.CutKubelet(machine.Name, true)
		}
		w.pass(time.Hour)
		require.False(t, kubernetes.PodReady(w.broker(0)))
		require.Empty(t, w.facts)
		w.CutKubelet("node-0", false)
		w.pass(5 * time.Second)
		w.requireReadyOn("node-0", w.broker(0))
		require.Empty(t, w.Node("node-0").Spec.Taints)
	})
}

func TestOutOfServiceForcesThePodsOfANodeThatIsDown(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		w.PowerOff("node-0")
		w.Taint("node-0", corev1.Taint{Key: corev1.TaintNodeOutOfService, Effect: corev1.TaintEffectNoExecute}, true)
		w.pass(time.Minute)
		w.requireUnscheduled("untolerated taint", w.broker(0))
	})
}

func TestAForcedPodRunsOnWhileItsMachineIsCutOff(t *testing.T) {
	simulate(t, nil, func(t *testing.T, w *world) {
		ghost := w.process(0)
		w.Isolate("node-0", true)
		w.pass(time.Minute)
		require.NoError(t, w.kube.ForcePod(t.Context(), w.broker(0)))
		require.NoError(t, w.kube.DeletePVC(t.Context(), w.claim()))
		w.pass(time.Minute)
		w.requireReadyOn("node-3", w.broker(0))
		require.Equal(t, process{disk: ghost.disk, isolated: true}, *ghost)
		require.NotNil(t, ghost.disk.Data)

		w.Isolate("node-0", false)
		w.pass(5 * time.Second)
		require.Equal(t, process{disk: ghost.disk, ended: true}, *ghost)
		require.Equal(t, []string{"pod forced by Decant", "claim deleted by Decant", "disk erased by Decant"}, w.facts)
	})
}

func TestARebootKeepsTheNodeAndThePod(t *testing.T) {
	for _, wipes := range []bool{false, true} {
		simulate(t, nil, func(t *testing.T, w *world) {
			node, pod, first := w.Node("node-0"), w.broker(0), w.process(0)
			first.disk.Data = "records"
			w.Reboot("node-0", kubernetes.Boot{Takes: 90 * time.Second, Version: "v1.34.0", WipesDisks: wipes})
			require.True(t, first.killed)
			w.pass(2 * time.Minute)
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
		w.pass(5 * time.Second)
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
		w.pass(time.Hour)
		require.Nil(t, w.Node("node-0"))
		w.PowerOff("node-0")
		w.PowerOn("node-0")
		w.pass(time.Minute)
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
			w.pass(time.Minute)
			w.Destroy("node-1")
			w.Cordon("node-2", true)
			w.pass(10 * time.Minute)
			objects, err := w.kube.Read(t.Context(), kube.Scope{ForPlanning: true})
			require.NoError(t, err)
			state, err := json.Marshal(objects)
			require.NoError(t, err)
			states[string(state)] = true
		})
	}
	require.Len(t, states, 1)
}
