package main

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// A baseline that moved more replicas than necessary would make Decant look better than it is.
func TestRunbookCopiesOnlyTheReplicasOfEachBatch(t *testing.T) {
	const partitions, share = 12, 6
	brokers := []int32{0, 1, 2, 3, 4, 5}
	for _, atOnce := range []int{1, 3} {
		current := assignment{}
		for p := range int32(partitions) {
			current["orders"] = append(current["orders"], []int32{p % 6, (p + 1) % 6, (p + 2) % 6})
		}
		copies := func(change func()) (count int) {
			before := current.clone()
			change()
			for p, replicas := range current["orders"] {
				require.Len(t, slices.Compact(slices.Sorted(slices.Values(replicas))), 3)
				for _, id := range replicas {
					if !slices.Contains(before["orders"][p], id) {
						count++
					}
				}
			}
			return count
		}
		for batch := range slices.Chunk(brokers, atOnce) {
			staying := slices.DeleteFunc(slices.Clone(brokers), func(id int32) bool { return slices.Contains(batch, id) })
			require.Equal(t, atOnce*share, copies(func() { current.moveAllTo(staying) }))
			require.Zero(t, current.replicaCount("orders", batch[0]))
			require.Equal(t, atOnce*share, copies(func() { current.balance(brokers) }))
			for _, id := range brokers {
				require.Equal(t, share, current.replicaCount("orders", id))
			}
		}
	}
}
