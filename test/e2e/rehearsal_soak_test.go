//go:build soak

package e2e

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestANewMachineThatLacksARequiredLabelBlocksTheUpgrade(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4}).withShortStallAfter()
	r.shell("kubectl label nodes --all disks=tuned && " + patchTemplate(`{"op":"add","path":"/spec/template/spec/nodeSelector/disks","value":"tuned"}`))
	disk := r.diskUID("broker-0")
	r.startWorker()

	r.start("--nodes", "old-0", "--provider", "lab", "--surge", "never")
	r.awaitBlocker(upgrade.ReasonMachine, "lacks the label disks=tuned")
	assert.Empty(t, r.Redpanda.Writes())
	assert.Equal(t, disk, r.diskUID("broker-0"))
	r.shell("kubectl label node new-0 disks=tuned")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestAZoneSpreadConstraintLimitsTheSurgeBrokers(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 6, Racks: 3})
	selector := r.shell("kubectl -n streaming get statefulset broker -o jsonpath={.spec.selector}")
	r.shell(patchTemplate(`{"op":"add","path":"/spec/template/spec/topologySpreadConstraints","value":[` +
		`{"maxSkew":1,"topologyKey":"topology.kubernetes.io/zone","whenUnsatisfiable":"DoNotSchedule","labelSelector":` + selector + `}]}`))
	r.startWorker()

	r.start("--nodes", "old-0,old-3", "--provider", "lab", "--max-unavailable", "2")
	maxBrokers := 0
	r.await("the end", func(status upgrade.Status) bool {
		maxBrokers = max(maxBrokers, len(r.brokerPods()))
		return status.Phase.Ended()
	})
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.Equal(t, 7, maxBrokers, "one surge broker at a time")
}

// The policy is added after the plan. The broker keeps running on its disk, and the abort is not blocked.
func TestTheRunRehearsesAgainBeforeItStopsABroker(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	pod := r.pod("broker-1").UID
	r.startWorker()
	r.start("--nodes", "old-1,old-2", "--provider", "lab-reboot", "--disk", "keep", "--canary", "1")
	r.await("the canary", func(status upgrade.Status) bool { return status.Phase == upgrade.PhaseAwaitingApproval })
	waiting := "broker-2"
	if r.pod("broker-1").UID == pod {
		waiting = "broker-1"
	}
	pod = r.pod(waiting).UID

	r.shell("kubectl label namespace streaming pod-security.kubernetes.io/enforce=restricted")
	r.decant(0, "approve", id)
	r.awaitBlocker(upgrade.ReasonAdmission, "violates PodSecurity")
	r.decant(0, "abort", id)
	r.awaitCleanEnd(upgrade.PhaseAborted)
	assert.Equal(t, pod, r.pod(waiting).UID)
}

// A refusal that begins once the broker has stopped cannot be known beforehand.
func TestABlockerQuotesWhyAControllerCannotCreateThePod(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4}).withShortStallAfter()
	r.startWorker()
	r.start("--nodes", "old-0")
	r.awaitHandover("old-0")
	apply, remove := r.manifestCommands(policyAgainst("CREATE", "pods", "false", "no pods today"))
	r.shell(apply + " && until ! kubectl -n streaming run try --image=any --dry-run=server; do sleep 0.1; done && kubectl -n streaming delete pod broker-0")
	r.decant(0, "node-done", id)
	r.awaitBlocker(upgrade.ReasonAdmission, "no pods today")
	r.shell(remove)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestAMachineIsNotRemovedWhileAVolumeIsAttached(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2}).withShortStallAfter()
	apply, _ := r.manifestCommands(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: orders-db}
spec: {capacity: {storage: 1Gi}, accessModes: [ReadWriteOnce], csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}}
---
apiVersion: storage.k8s.io/v1
kind: VolumeAttachment
metadata: {name: csi-1}
spec: {attacher: ebs.csi.aws.com, nodeName: plain-0, source: {persistentVolumeName: orders-db}}`)
	r.shell(apply + ` && kubectl patch volumeattachment csi-1 --subresource status -p '{"status":{"attached":true,"detachError":{"message":"the volume is busy"}}}'`)
	r.startWorker()

	r.start("--nodes", "plain-0", "--provider", "lab")
	r.awaitBlocker(upgrade.ReasonOverdue, "volume orders-db (VolumeAttachment csi-1)")
	r.awaitBlocker(upgrade.ReasonOverdue, "the volume is busy")
	require.Contains(t, r.nodeNames(), "plain-0")
	r.shell("kubectl delete volumeattachment csi-1")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestAPodThatStopsWithinItsGracePeriodIsNotOverdue(t *testing.T) {
	r := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 2, PodStopTime: 12 * time.Second}).withShortStallAfter()
	r.startWorker()
	r.start("--nodes", "plain-0", "--provider", "lab")
	var waited bool
	r.await("the end", func(status upgrade.Status) bool {
		waited = waited || strings.Contains(taskOf(status, "plain-0").WaitingFor, "to stop")
		require.False(t, slices.ContainsFunc(status.Blockers, func(b upgrade.Blocker) bool { return strings.Contains(b.Message, "to stop") }), status.Blockers)
		return status.Phase.Ended()
	})
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	assert.True(t, waited)
}

func TestAnAbortAfterARefusedSurgeShowsNothingAsFailed(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{}).withShortStallAfter()
	apply, _ := r.manifestCommands(policyAgainst("CREATE", "pods", "object.metadata.name != 'broker-3'", "three brokers are enough"))
	r.shell(apply + " && until ! kubectl -n streaming run broker-3 --image=any --dry-run=server; do sleep 0.1; done")
	r.startWorker()
	r.start("--nodes", "old-0", "--provider", "lab")
	r.awaitBlocker(upgrade.ReasonAdmission, "three brokers are enough")
	r.decant(0, "abort", id)

	status := r.awaitCleanEnd(upgrade.PhaseAborted)
	r.eventually("the surge's machine to go", func(context.Context) bool { return len(r.nodeNames()) == 3 })
	steps := status.Clusters[0].Steps
	i := slices.IndexFunc(steps, func(step upgrade.StepRecord) bool { return step.Step == upgrade.StepReturnMachines })
	require.GreaterOrEqual(t, i, 0, steps)
	assert.False(t, steps[i].Interrupted)
}
