// Package system says what Decant needs of a replicated, stateful system.
// Its subpackages supply it for Redpanda, Apache Kafka and ZooKeeper. docs/extending.md tells how to add one.
package system

import (
	"context"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// System is a kind of broker.
type System interface {
	// Name is how the configuration and the locks refer to it.
	Name() string
	// Recognize returns the name of the cluster of which the pod is a broker, going by the conventions of common charts.
	Recognize(pod *corev1.Pod) (cluster string, ok bool)
	// Connect reads the credentials as they are now. The caller closes the connection.
	Connect(ctx context.Context, site ConnectConfig) (Cluster, error)
}

// Cluster is a connection to one broker cluster.
//
// No method waits: each makes one pass, is safe to repeat, and returns an error
// rather than a guess when an answer is missing, empty or from another cluster.
type Cluster interface {
	// Observe reads members, partitions and health.
	Observe(ctx context.Context) (observed.Cluster, error)
	// Identify asks one pod who it is.
	Identify(ctx context.Context, pod *corev1.Pod) (observed.Identity, error)

	Restarts

	// Decommission starts to empty a broker. It returns nil once the cluster shows that it has begun.
	Decommission(ctx context.Context, broker int32, terms MoveOptions) error
	// Evacuate carries a decommission on, and says what is left.
	Evacuate(ctx context.Context, broker int32, terms MoveOptions) (Movement, error)
	// Recommission calls a decommission off, and reports whether it was too late because the member is removed.
	Recommission(ctx context.Context, broker int32, undoLog UndoLog) (removed bool, err error)
	// CheckEmpty reads, from other brokers, whether a broker holds nothing.
	CheckEmpty(ctx context.Context, broker int32) (EmptyCheck, error)
	// Copies reads, from other brokers, who else has what a broker holds. The broker may be running, stopped or removed.
	Copies(ctx context.Context, broker int32) (observed.Copies, error)
	// Unregister drops an empty, stopped broker whose id will not return.
	Unregister(ctx context.Context, broker int32) error

	// RestorePlacement returns moved replicas and their leadership to where they were. A share that stays with its heir is home already.
	RestorePlacement(ctx context.Context, bequests []model.Replacement, terms MoveOptions) (Movement, error)
	// Unthrottle restores the limits that a Terms.Throttle replaced. Given brokers, it restores only what is theirs alone.
	Unthrottle(ctx context.Context, undoLog UndoLog, only ...int32) error

	Close()
}

// RightsChecker is implemented by a Cluster that can tell beforehand whether Decant's user may do all that an upgrade takes.
type RightsChecker interface {
	// CheckRights names the rights that the user lacks.
	CheckRights(ctx context.Context) error
}

// CheckRights asks a cluster that no upgrade has pinned yet. Later a missing right shows at the step that needs it.
func CheckRights(ctx context.Context, cluster Cluster, ref model.ClusterRef) error {
	if checker, can := cluster.(RightsChecker); can && ref.ID == "" {
		return checker.CheckRights(ctx)
	}
	return nil
}

// Cordoner is implemented by a Cluster whose Evacuate also cordons the broker, so that no new replica is placed on it.
type Cordoner interface {
	// Uncordon lifts those cordons, and nobody else's. Given brokers, it lifts only theirs.
	Uncordon(ctx context.Context, undoLog UndoLog, only ...int32) (Readiness, error)
}

// Uncordon has nothing to do for a cluster that is no Cordoner.
func Uncordon(ctx context.Context, cluster Cluster, undoLog UndoLog, only ...int32) (Readiness, error) {
	if cordoner, can := cluster.(Cordoner); can {
		return cordoner.Uncordon(ctx, undoLog, only...)
	}
	return Readiness{}, nil
}

// Restarts is what it takes to stop a member and have it back. The rules of Cluster hold for it too.
type Restarts interface {
	// TransferLeadership moves leadership off a broker that is about to stop with its disk, and reads whether it may.
	TransferLeadership(ctx context.Context, broker int32, undoLog UndoLog) (Readiness, error)
	// CatchUp reads whether a restarted broker is in sync on every replica.
	CatchUp(ctx context.Context, broker int32) (Readiness, error)
	// RestoreLeadership undoes TransferLeadership and nobody else's work, and gives leadership back to a broker that can take it.
	RestoreLeadership(ctx context.Context, broker int32, undoLog UndoLog) (Readiness, error)
	// ClearStaleMaintenance lifts a maintenance flag whose holder is proven to have been replaced, and says what it did, or "".
	ClearStaleMaintenance(ctx context.Context) (string, error)
	// ReplaceVoter gives a voter's seat to its successor on a blank disk, once that has caught up.
	ReplaceVoter(ctx context.Context, was model.Voter) (Readiness, error)
}

// Readiness is how far a restart has come. The zero value means that nothing is in the way.
type Readiness struct {
	// Pending says what has yet to happen, to follow "waiting for".
	Pending string
	// AtRisk names the topics that the system itself says a stop would hurt.
	AtRisk []string
}

// Pendingf returns the Readiness of something that has yet to happen.
func Pendingf(format string, args ...any) Readiness {
	return Readiness{Pending: fmt.Sprintf(format, args...)}
}

// ErrRecommissioned is wrapped by the error for a decommission that somebody else has called off.
var ErrRecommissioned = errors.New("somebody recommissioned it")

// MoveOptions govern a movement of replicas.
type MoveOptions struct {
	// Throttle is zero to leave the cluster's own limit.
	Throttle       upgrade.Rate
	MinFreePercent int
	// Final is true if the replicas are to stay wherever this movement leaves them.
	Final bool
	// Route guides an evacuation, where Decant is the one to place replicas.
	Route   model.Route
	UndoLog UndoLog
}

// UndoLog keeps the earlier values of what an adapter changes. They are saved before the change is made.
type UndoLog interface {
	Load(entries any) error
	Save(ctx context.Context, entries any) error
}

// Movement is what remains of a movement of replicas.
type Movement struct {
	// Done is the system's own word. No replicas left is not the same thing.
	Done         bool
	ReplicasLeft int
	BytesLeft    int64
	// Obstacles are the causes that the system names, should the movement stand still.
	Obstacles []string
	// Stranded names the topics that cannot go back. While there are any, only a Final hand-back is ever Done.
	Stranded []string
}

// EmptyCheck is the evidence on which a disk is deleted.
type EmptyCheck struct {
	// Empty means that no replica is assigned to the broker.
	Empty bool
	// Out means that the broker is fenced or removed, so that no data can reach its disk any more.
	Out      bool
	Evidence string
}
