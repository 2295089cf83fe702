package system

import "context"

// Balancer is a Cluster that places replicas by itself. The rules of Cluster hold for it too.
type Balancer interface {
	// DelayRecovery keeps the cluster from moving the replicas of a broker that is about to stop with its disk. RestoreLeadership undoes it.
	DelayRecovery(ctx context.Context, broker int32, undoLog UndoLog) error
	// Rebalance gives replicas to brokers that have joined empty, where the cluster would not do so unasked.
	Rebalance(ctx context.Context, joined []int32) (Movement, error)
}
