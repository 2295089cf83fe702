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

func TestGhostOnKafka(t *testing.T) {
	k := newKafkaRig(t, lab.Options{Racks: 2, MoveTime: fastMove})
	inherited := k.layout()
	for _, replicas := range inherited {
		replicas[slices.Index(replicas, 0)] = 7
	}
	k.Kafka.OverrideBrokerID("broker-0", 7)
	require.NoError(t, k.ReimageNode(t.Context(), "old-0"))
	ghost := k.awaitGhosts(1, upgrade.Ghost.Removable)[0]
	assert.Equal(t, []int32{0, 7}, []int32{ghost.ID, *ghost.Successor})
	assert.Equal(t, len(inherited), ghost.Replicas)
	assert.Contains(t, k.decant(3, "plan", "--nodes", "old-1").stdout.String(), "replaced by broker 7, removable")

	status := k.removeGhosts("--local")
	require.Len(t, status.Clusters[0].Proofs, 2)
	assert.Contains(t, status.Clusters[0].Proofs[0].Evidence, "answers as broker 7")
	assert.Equal(t, []int32{1, 2, 7}, k.registered())
	assert.Equal(t, inherited, k.layout())
	k.awaitGhosts(0, nil)
	assert.Empty(t, k.leftovers())
	k.requireOnlyWipes()
}
