//go:build soak

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// The PDB refuses the eviction until Decant's delay between two attempts is longer than the time between two new
// topics.
func TestAnUpgradeFinishesWhileTopicsAreBeingCreated(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Brokers: 4, BytesPerBroker: 1 << 20})
	k.startWorker()
	k.start("--nodes", "old-0", "--provider", "lab-reboot")
	k.awaitMove()
	setMaxUnavailable := func(unavailable int) {
		k.shell(fmt.Sprintf(`kubectl -n streaming patch pdb broker -p '{"spec":{"maxUnavailable":%d}}'`, unavailable))
	}
	setMaxUnavailable(0)
	ctx, stop := context.WithCancel(k.ctx)
	var churning sync.WaitGroup
	defer churning.Wait()
	defer stop()
	topics := 0
	churning.Go(func() {
		wait.UntilWithContext(ctx, func(ctx context.Context) {
			if _, err := k.admin.CreateTopic(ctx, 4, 3, nil, fmt.Sprint("churn-", topics)); err == nil {
				topics++
			}
			if topics == 7 {
				setMaxUnavailable(1)
			}
		}, 20*time.Second)
	})
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
}

func TestPartitionsAddedMidMove(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{SpareNodes: 1, MoveTime: 15 * time.Second})
	k.startWorker()
	k.start("--nodes", "old-0", "--provider", "lab-reboot")
	k.eventually("orders/0 to move", func(context.Context) bool { return len(k.placement()["orders/0"]) == 4 })
	before := len(k.placement())
	added, err := k.admin.CreatePartitions(k.ctx, 3, "orders")
	require.NoError(t, err)
	require.NoError(t, added.Error())
	k.eventually("the new partitions", func(context.Context) bool { return len(k.placement()) == before+3 })

	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	for name, replicas := range k.placement() {
		assert.Len(t, replicas, 3, name)
	}
}

func TestTheCanaryIsANodeWithABroker(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Brokers: 4, PlainNodes: 1, BytesPerBroker: 1 << 20})
	placement, disks := k.placement(), k.pvcUIDs()
	k.startWorker()
	request := []string{"--nodes", "plain-0,old-0,old-1", "--provider", "lab-reboot", "--canary", "1"}
	assert.Contains(t, strings.Join(k.plan(0, request...).Notes, " "), "canary")

	k.start(request...)
	status := k.await("the canary", func(status upgrade.Status) bool { return status.Phase == upgrade.PhaseAwaitingApproval })
	done := slices.DeleteFunc(status.Nodes, func(node upgrade.Task) bool { return node.State != upgrade.TaskDone })
	require.Len(t, done, 1)
	pod := strings.Replace(done[0].Name, "old", "broker", 1)
	require.NotEqual(t, disks["datadir-"+pod], k.diskUID(pod), "the canary has a broker")
	k.requirePlacement(placement)

	k.decant(0, "approve", id)
	k.awaitCleanEnd(upgrade.PhaseSucceeded)
	k.requirePlacement(placement)
}
