package audit

import "context"

// NoBrokers is the Cluster of a system that has only voters.
type NoBrokers struct{}

// Observe implements Cluster.
func (NoBrokers) Observe(context.Context) (Snapshot, error) { return Snapshot{}, nil }

// Owner implements Cluster.
func (NoBrokers) Owner(string) (int, bool) { return 0, false }
