// Package system defines what Decant needs from a replicated, stateful system, and has the code that all such systems
// share: finding clusters among pods, reading their settings and credentials, and connecting to their pods. Each
// subpackage is the adapter for one system. docs/design/extending.md explains how to add one.
//
// Every adapter implements System and Cluster. The other interfaces are optional, and Connection says what happens
// when an adapter lacks one.
//
// No method of an adapter waits for the cluster to change. Each method makes one pass and is safe to repeat. When an
// answer is missing, incomplete or from another cluster, the method returns an error and never a guess. Package
// systemtest checks these rules.
package system

import (
	"context"
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// System is a kind of cluster, such as Kafka.
type System interface {
	// Name is the name by which the configuration and the locks refer to the system.
	Name() string
	// Recognize returns the name of the cluster that the pod is a member of. It looks only at the pod object, and makes
	// no request.
	Recognize(pod *corev1.Pod) (cluster string, ok bool)
	// Connect reads the current credentials and prepares a connection, which the caller must close.
	Connect(ctx context.Context, config ConnectConfig) (Cluster, error)
}

// Cluster is a connection to one cluster. A system that has only voters, such as ZooKeeper, needs none of the optional
// interfaces below.
type Cluster interface {
	// Observe reads the cluster's members, partitions and health.
	Observe(ctx context.Context) (observed.Cluster, error)
	Close()
}

// BrokerCluster is a Cluster whose members store partitions. It has what Decant needs to stop a broker and to bring the
// broker back, on its old disk or on an empty one. Its Observe must set observed.Cluster.SystemRules.
type BrokerCluster interface {
	// Identify asks the broker in a pod for its identity.
	Identify(ctx context.Context, pod *corev1.Pod) (observed.Identity, error)
	// TransferLeadership moves leadership off a broker that is about to stop, and reports whether the broker may stop.
	TransferLeadership(ctx context.Context, broker int32, undoLog UndoLog) (Readiness, error)
	// CatchUp reports whether every replica on a broker is in sync. It changes nothing.
	CatchUp(ctx context.Context, broker int32) (Readiness, error)
	// RestoreLeadership gives a broker its leadership back. It undoes what TransferLeadership did, and leaves other
	// people's changes alone.
	RestoreLeadership(ctx context.Context, broker int32, undoLog UndoLog) (Readiness, error)
	// InSyncCopies asks the other brokers which of them have in-sync copies of the given broker's partitions. The answer is
	// the proof for deleting a disk that is not empty. The given broker may be running, stopped or removed.
	InSyncCopies(ctx context.Context, broker int32) (observed.Copies, error)
}

// Decommissioner is a Cluster that can move all replicas off a broker.
type Decommissioner interface {
	// Decommission starts to empty a broker. It returns nil once the cluster shows that the emptying has begun.
	Decommission(ctx context.Context, broker int32, options MoveOptions) error
	// ContinueDecommission continues a decommission that has begun, and returns what is left to move. The caller repeats it until
	// the move is done.
	ContinueDecommission(ctx context.Context, broker int32, options MoveOptions) (MoveStatus, error)
	// CheckEmpty asks the other brokers whether a broker has no replica. The answer is the proof for deleting an
	// emptied disk.
	CheckEmpty(ctx context.Context, broker int32) (EmptyCheck, error)
	// Recommission cancels a decommission. removed is true if that is too late, because the broker has been removed.
	Recommission(ctx context.Context, broker int32, undoLog UndoLog) (removed bool, err error)
	// RestorePlacement moves replicas and leadership back to their original brokers, or to those brokers' replacements.
	RestorePlacement(ctx context.Context, replacements []model.Replacement, options MoveOptions) (MoveStatus, error)
	// Unthrottle restores the rate limits that were in force before MoveOptions.Throttle was applied. If onlyBrokers is
	// not empty, it restores just the limits that are set on those brokers, and not the limits on topics or on the
	// whole cluster.
	Unthrottle(ctx context.Context, undoLog UndoLog, only ...int32) error
}

// Pacer is a Decommissioner whose copying Decant can pace, for `throttle: auto`.
type Pacer interface {
	// ThrottleLimits reads the cluster's own throttles, for the plan.
	ThrottleLimits(ctx context.Context) (observed.ThrottleLimits, error)
	// Pace reads the load, calls decide, and limits the moves that are running to the rate that decide returns. A rate of
	// zero removes Decant's limit. Pace saves what Unthrottle needs in the undo log.
	Pace(ctx context.Context, undoLog UndoLog, decide func(observed.Load) (upgrade.Rate, error)) error
	// Probe measures one broker's latency, and changes nothing. Unlike the other methods, it may wait for about a second,
	// and may be called concurrently.
	Probe(ctx context.Context, probe observed.Probe) (observed.Latency, error)
}

// MoveEndWatcher is a Decommissioner whose throttle can hold up writes once a move has ended.
type MoveEndWatcher interface {
	// UnthrottleEndedMoves lifts the throttle from the replicas whose moves have ended since this connection last saw
	// them, and reports whether more moves may end before the next poll. It is cheap enough to call between polls.
	UnthrottleEndedMoves(ctx context.Context) (mayEndMore bool, err error)
}

// ConsumerGroupReader is a Pacer that can read consumer lag.
type ConsumerGroupReader interface {
	// ConsumerGroups reads the positions of the consumer groups. denied names the groups that Decant's user may not read.
	ConsumerGroups(ctx context.Context) (groups []observed.ConsumerGroup, denied []string, err error)
}

// Unregisterer is a Decommissioner whose emptied brokers stay registered.
type Unregisterer interface {
	// Unregister removes the registration of a broker whose id will not be used again. It must first prove that the
	// broker is empty and stopped.
	Unregister(ctx context.Context, broker int32) error
}

// Uncordoner is a Decommissioner whose ContinueDecommission also cordons the broker, so that no new replica is placed on it. This is
// Kafka's kind of cordon, and is unrelated to cordoning a node.
type Uncordoner interface {
	// Uncordon lifts the cordons that Decant set, and no others. If onlyBrokers is not empty, it lifts just those
	// brokers' cordons.
	Uncordon(ctx context.Context, undoLog UndoLog, only ...int32) (Readiness, error)
}

// Balancer is a Cluster that moves replicas by itself.
type Balancer interface {
	// DelayRecovery keeps the cluster from moving a broker's replicas elsewhere while the broker is down. It is for a
	// broker that is about to stop and will return with its disk. RestoreLeadership undoes it.
	DelayRecovery(ctx context.Context, broker int32, undoLog UndoLog) error
	// Rebalance gives replicas to brokers that joined empty, if the cluster would not do so by itself.
	Rebalance(ctx context.Context, joined []int32) (MoveStatus, error)
}

// MaintenanceClearer is a Cluster whose brokers have a maintenance mode, in which a dead broker can remain stuck.
type MaintenanceClearer interface {
	// ClearStaleMaintenance takes a dead broker out of maintenance mode if that broker is proven to have been replaced.
	// It returns a description of the change, or "" if it changed nothing.
	ClearStaleMaintenance(ctx context.Context) (string, error)
}

// VoterReplacer is a Cluster whose voters can return on an empty disk.
type VoterReplacer interface {
	// ReplaceVoter makes the quorum accept a voter's new disk in place of its old disk, once the voter has caught up on
	// the new disk. old describes the voter as it was before its disk was deleted.
	ReplaceVoter(ctx context.Context, old model.Voter) (Readiness, error)
}

// RightsChecker is a Cluster that can report whether Decant's user has all the rights that an upgrade needs.
type RightsChecker interface {
	// CheckRights returns an error that names the missing rights.
	CheckRights(ctx context.Context) error
}

// Readiness says whether a step may go on. The zero value means that it may.
type Readiness struct {
	// Pending describes what has yet to happen, as a phrase that follows "waiting for".
	Pending string
	// AtRisk names the topics that stopping the broker would harm, according to the cluster's own check.
	AtRisk []string
}

// Pendingf returns a Readiness whose Pending is the formatted text.
func Pendingf(format string, args ...any) Readiness {
	return Readiness{Pending: fmt.Sprintf(format, args...)}
}

// ErrRecommissioned is wrapped by the error for a decommission that somebody else has cancelled.
var ErrRecommissioned = errors.New("somebody recommissioned it")

// MoveOptions control a move of replicas.
type MoveOptions struct {
	// Throttle limits the rate of copying. Zero leaves the cluster's own limit in force.
	Throttle upgrade.Rate
	// IsPaced is true if Pacer.Pace will change the limit during the move. Throttle is then the limit to start with, and
	// must not raise a limit that the cluster already has.
	IsPaced bool
	// PollInterval is the usual time until the next call, for which the adapter should start enough moves.
	PollInterval time.Duration
	// MinFreePercent is the percentage of a disk that must stay free on each broker that receives replicas.
	MinFreePercent int
	// Final is true if the replicas will not be moved back later. ContinueDecommission then does not record their original brokers,
	// and RestorePlacement finishes even if some topics are in MoveStatus.Stranded.
	Final bool
	// DiskIsGone is true if the broker that is being emptied has lost its disk. That broker stays down, and its replicas
	// are copied from other brokers.
	DiskIsGone bool
	// Evacuation names the brokers that are being emptied, and their target brokers. It is for a system such as Kafka,
	// in which Decant chooses where the replicas go.
	Evacuation model.Evacuation
	UndoLog    UndoLog
}

// UndoLog stores the earlier values of what an adapter changes. The adapter saves each earlier value before it makes
// the change.
type UndoLog interface {
	Load(entries any) error
	Save(ctx context.Context, entries any) error
}

// MoveStatus reports how much of a move of replicas remains.
type MoveStatus struct {
	// Done is true if the system confirms that the move has finished. ReplicasLeft can be zero before that.
	Done         bool
	ReplicasLeft int
	BytesLeft    int64
	// Obstacles describe what may be slowing the move. Decant reports them if the move stalls.
	Obstacles []string
	// Stranded names the topics that RestorePlacement cannot move back. While any topic is stranded, Done becomes true
	// only with MoveOptions.Final.
	Stranded []string
}

// EmptyCheck is the evidence for deleting a member's disk. The disk may be deleted only if both Empty and OutOfService
// are true.
type EmptyCheck struct {
	// Empty means that the disk has nothing that the cluster needs. An adapter sets it if no replica is assigned to the
	// broker. Package safety also sets it for a member that is being rebuilt, if the other members have enough copies
	// of that member's data.
	Empty bool
	// OutOfService means that no more partition data can reach the disk, as when the broker is fenced, removed or down.
	OutOfService bool
	Evidence     string
}
