package audit

import "context"

// NoBrokers is the Observer of a cluster that has only voters, such as a ZooKeeper ensemble.
type NoBrokers struct{}

// Observe implements Observer.
func (NoBrokers) Observe(context.Context) (Snapshot, error) { return Snapshot{}, nil }

// Owner implements Observer.
func (NoBrokers) Owner(string) (int, bool) { return 0, false }
