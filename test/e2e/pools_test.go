package e2e

// These tests cover the providers that fill a new node pool and empty the old one, each against a fake of its cloud.

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/aks"
	"github.com/decant/decant/test/lab/gke"
	"github.com/decant/decant/upgrade"
)

func zonesOf(options lab.Options) []string {
	var zones []string
	for rack := range max(1, options.Racks) {
		zones = append(zones, lab.Zone(rack))
	}
	return zones
}

// newGKERunner returns a runner whose lab gets its machines from a fake GKE. Its only provider is named gke.
func newGKERunner(t *testing.T, options lab.Options) (*runner, *gke.Server) {
	t.Helper()
	google, err := gke.Start(gke.Options{Dir: t.TempDir(), Zones: zonesOf(options)})
	require.NoError(t, err)
	options.Vendor = google
	t.Cleanup(google.Close)
	r := newRunner(t, options)
	google.Attach(r.Cloud)
	return r.withEnv(google.Env()...).withConfig("providers: {gke: " + google.Provider() + "}"), google
}

func TestANewPoolOnGKE(t *testing.T) {
	r, google := newGKERunner(t, lab.Options{System: lab.None, PlainNodes: 3, Racks: 2})
	request := []string{"-l", "cloud.google.com/gke-nodepool=old", "--provider", "gke", "--expect", "kubeletVersion=" + lab.NewVersion}
	assert.Contains(t, strings.Join(r.plan(0, request...).Notes, "\n"), "Node pool old has auto-upgrade on")

	restock := google.StockOut(lab.Zone(1))
	google.LoseReply("createInstances")
	google.LoseReply("deleteInstances")
	google.Throttle("listManagedInstances", 2)
	r.startWorker()
	r.start(request...)
	r.awaitBlocker(upgrade.ReasonProvider, "ZONE_RESOURCE_POOL_EXHAUSTED")
	assert.Contains(t, r.nodeNames(), "plain-1", "it stays until its replacement has come")

	restock()
	assert.Equal(t, "3 of 3 nodes upgraded", r.awaitCleanEnd(upgrade.PhaseSucceeded).Message)
	for zone, size := range map[string]int{lab.Zone(0): 2, lab.Zone(1): 1} {
		assert.Equal(t, size, google.Size(gke.NewPool, zone), zone)
		assert.Zero(t, google.Size(gke.OldPool, zone), zone)
	}
	assert.Equal(t, "new new new", r.shell(`kubectl get nodes -o jsonpath='{.items[*].metadata.labels.cloud\.google\.com/gke-nodepool}'`))
}

func TestNewPoolsOnAKS(t *testing.T) {
	options := lab.Options{System: lab.None, PlainNodes: 3, Racks: 2}
	azure, err := aks.Start(aks.Options{Dir: t.TempDir(), Zones: zonesOf(options)})
	require.NoError(t, err)
	t.Cleanup(azure.Close)
	options.Vendor = azure
	r := newRunner(t, options).withEnv(azure.Env()...).withConfig("providers: {aks: " + azure.Provider() + "}")
	azure.Attach(r.Cloud)
	request := []string{"-l", "kubernetes.azure.com/agentpool=old", "--provider", "aks", "--max-unavailable", "2", "--expect", "kubeletVersion=" + lab.NewVersion}

	azure.Set(aks.NewPool(lab.Zone(0)), "enableAutoScaling", true)
	assert.Contains(t, blockerOf(t, r.plan(3, request...), upgrade.ReasonProvider).Message, "has the autoscaler on")
	azure.Set(aks.NewPool(lab.Zone(0)), "enableAutoScaling", false)

	restock := azure.StockOut(lab.Zone(1))
	azure.LoseReply("agentPools.put")
	azure.LoseReply("deleteMachines")
	r.startWorker()
	r.start(request...)
	r.awaitBlocker(upgrade.ReasonProvider, "ZonalAllocationFailed")
	assert.Contains(t, r.nodeNames(), "plain-1", "it stays until its replacement has come")

	restock()
	assert.Equal(t, "3 of 3 nodes upgraded", r.awaitCleanEnd(upgrade.PhaseSucceeded).Message)
	for pool, size := range map[string]int{aks.OldPool: 0, aks.NewPool(lab.Zone(0)): 2, aks.NewPool(lab.Zone(1)): 1} {
		assert.Equal(t, size, azure.Size(pool), pool)
		assert.NotContains(t, azure.Properties(pool), "tags", pool)
	}
	assert.Len(t, r.nodeNames(), 3)
	assert.Empty(t, azure.Drains())
}
