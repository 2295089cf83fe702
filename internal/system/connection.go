package system

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// Connection is how the rest of Decant calls a system's adapter. Its methods call the methods of the same names in the
// optional interfaces in system.go, where they are documented.
//
// If the adapter lacks the interface, a method that "requires" it fails with errors.ErrUnsupported. Those methods are
// the proofs and the changes to members. The other methods succeed by doing nothing, because such a system does not
// need them.
type Connection struct {
	Cluster
	Ref model.ClusterRef
}

func (c Connection) unsupported(action string) error {
	return fmt.Errorf("the system %s cannot %s: %w", c.Ref.System, action, errors.ErrUnsupported)
}

// CanReplaceBrokers reports whether the adapter is a Decommissioner. If it is not, Decant must not delete a broker's
// disk.
func (c Connection) CanReplaceBrokers() bool {
	_, ok := c.Cluster.(Decommissioner)
	return ok
}

// CanReplaceVoters reports whether the adapter is a VoterReplacer. If it is not, Decant must not delete a voter's disk.
func (c Connection) CanReplaceVoters() bool {
	_, ok := c.Cluster.(VoterReplacer)
	return ok
}

// Identify requires a BrokerCluster.
func (c Connection) Identify(ctx context.Context, pod *corev1.Pod) (observed.Identity, error) {
	if brokers, ok := c.Cluster.(BrokerCluster); ok {
		return brokers.Identify(ctx, pod)
	}
	return observed.Identity{}, c.unsupported("identify a broker")
}

// TransferLeadership requires a BrokerCluster.
func (c Connection) TransferLeadership(ctx context.Context, broker int32, undoLog UndoLog) (Readiness, error) {
	if brokers, ok := c.Cluster.(BrokerCluster); ok {
		return brokers.TransferLeadership(ctx, broker, undoLog)
	}
	return Readiness{}, c.unsupported("transfer a broker's leadership")
}

// CatchUp requires a BrokerCluster.
func (c Connection) CatchUp(ctx context.Context, broker int32) (Readiness, error) {
	if brokers, ok := c.Cluster.(BrokerCluster); ok {
		return brokers.CatchUp(ctx, broker)
	}
	return Readiness{}, c.unsupported("report that a broker is in sync")
}

// RestoreLeadership requires a BrokerCluster.
func (c Connection) RestoreLeadership(ctx context.Context, broker int32, undoLog UndoLog) (Readiness, error) {
	if brokers, ok := c.Cluster.(BrokerCluster); ok {
		return brokers.RestoreLeadership(ctx, broker, undoLog)
	}
	return Readiness{}, c.unsupported("restore a broker's leadership")
}

// InSyncCopies requires a BrokerCluster.
func (c Connection) InSyncCopies(ctx context.Context, broker int32) (observed.Copies, error) {
	if brokers, ok := c.Cluster.(BrokerCluster); ok {
		return brokers.InSyncCopies(ctx, broker)
	}
	return observed.Copies{}, c.unsupported("list the copies of a broker's partitions")
}

// Decommission requires a Decommissioner.
func (c Connection) Decommission(ctx context.Context, broker int32, options MoveOptions) error {
	if decommissioner, ok := c.Cluster.(Decommissioner); ok {
		return decommissioner.Decommission(ctx, broker, options)
	}
	return c.unsupported("decommission a broker")
}

// ContinueDecommission requires a Decommissioner.
func (c Connection) ContinueDecommission(ctx context.Context, broker int32, options MoveOptions) (MoveStatus, error) {
	if decommissioner, ok := c.Cluster.(Decommissioner); ok {
		return decommissioner.ContinueDecommission(ctx, broker, options)
	}
	return MoveStatus{}, c.unsupported("move replicas off a broker")
}

// CheckEmpty requires a Decommissioner.
func (c Connection) CheckEmpty(ctx context.Context, broker int32) (EmptyCheck, error) {
	if decommissioner, ok := c.Cluster.(Decommissioner); ok {
		return decommissioner.CheckEmpty(ctx, broker)
	}
	return EmptyCheck{}, c.unsupported("prove a broker empty")
}

// Recommission requires a Decommissioner.
func (c Connection) Recommission(ctx context.Context, broker int32, undoLog UndoLog) (removed bool, err error) {
	if decommissioner, ok := c.Cluster.(Decommissioner); ok {
		return decommissioner.Recommission(ctx, broker, undoLog)
	}
	return false, c.unsupported("recommission a broker")
}

// Unregister requires a Decommissioner. It does nothing unless the adapter is also an Unregisterer, because in other
// systems the decommission itself removes the broker.
func (c Connection) Unregister(ctx context.Context, broker int32) error {
	switch cluster := c.Cluster.(type) {
	case Unregisterer:
		return cluster.Unregister(ctx, broker)
	case Decommissioner:
		return nil
	}
	return c.unsupported("unregister a broker")
}

// RestorePlacement does nothing without a Decommissioner.
func (c Connection) RestorePlacement(ctx context.Context, replacements []model.Replacement, options MoveOptions) (MoveStatus, error) {
	if decommissioner, ok := c.Cluster.(Decommissioner); ok {
		return decommissioner.RestorePlacement(ctx, replacements, options)
	}
	return MoveStatus{Done: true}, nil
}

// Unthrottle does nothing without a Decommissioner.
func (c Connection) Unthrottle(ctx context.Context, undoLog UndoLog, onlyBrokers ...int32) error {
	if decommissioner, ok := c.Cluster.(Decommissioner); ok {
		return decommissioner.Unthrottle(ctx, undoLog, onlyBrokers...)
	}
	return nil
}

// Uncordon does nothing without an Uncordoner.
func (c Connection) Uncordon(ctx context.Context, undoLog UndoLog, onlyBrokers ...int32) (Readiness, error) {
	if cordoner, ok := c.Cluster.(Uncordoner); ok {
		return cordoner.Uncordon(ctx, undoLog, onlyBrokers...)
	}
	return Readiness{}, nil
}

// DelayRecovery does nothing without a Balancer.
func (c Connection) DelayRecovery(ctx context.Context, broker int32, undoLog UndoLog) error {
	if balancer, ok := c.Cluster.(Balancer); ok {
		return balancer.DelayRecovery(ctx, broker, undoLog)
	}
	return nil
}

// ClearStaleMaintenance does nothing without a MaintenanceClearer.
func (c Connection) ClearStaleMaintenance(ctx context.Context) (string, error) {
	if clearer, ok := c.Cluster.(MaintenanceClearer); ok {
		return clearer.ClearStaleMaintenance(ctx)
	}
	return "", nil
}

// ReplaceVoter requires a VoterReplacer.
func (c Connection) ReplaceVoter(ctx context.Context, old model.Voter) (Readiness, error) {
	if replacer, ok := c.Cluster.(VoterReplacer); ok {
		return replacer.ReplaceVoter(ctx, old)
	}
	return Readiness{}, c.unsupported("replace a voter")
}

// CheckRights does nothing without a RightsChecker. It also does nothing once an upgrade has begun and has recorded the
// cluster's id. From then on, a missing right is reported by the step that needs it.
func (c Connection) CheckRights(ctx context.Context) error {
	if checker, ok := c.Cluster.(RightsChecker); ok && c.Ref.ID == "" {
		return checker.CheckRights(ctx)
	}
	return nil
}
