//go:build soak

package e2e

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func TestGhostBrokerRemovalOnKafka(t *testing.T) {
	k := newKafkaRunner(t, lab.Options{Racks: 2, MoveTime: fastMove})
	wantPlacement := k.placement()
	for _, replicas := range wantPlacement {
		replicas[slices.Index(replicas, 0)] = 7
	}
	k.Kafka.OverrideBrokerID("broker-0", 7)
	require.NoError(t, k.ReimageNode(t.Context(), "old-0"))
	ghost := k.awaitGhosts(1, upgrade.Ghost.Removable)[0]
	assert.Equal(t, []int32{0, 7}, []int32{ghost.ID, *ghost.Successor})
	assert.Equal(t, len(wantPlacement), ghost.Replicas)
	assert.Contains(t, k.decant(3, "plan", "--nodes", "old-1").stdout.String(), "replaced by broker 7, removable")

	status := k.removeGhosts("--local")
	require.Len(t, status.Clusters[0].Proofs, 2)
	assert.Contains(t, status.Clusters[0].Proofs[0].Evidence, "answers as broker 7")
	assert.Equal(t, []int32{1, 2, 7}, k.registeredBrokers())
	assert.Equal(t, wantPlacement, k.placement())
	k.awaitGhosts(0, nil)
	assert.Empty(t, k.leftovers())
	k.requireCleanAuditExceptWipes()
}
