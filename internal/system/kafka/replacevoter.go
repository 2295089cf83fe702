package kafka

import (
	"context"
	"errors"
	"fmt"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

// addVoterMillis is how long the leader may take to check a new voter and commit it.
const addVoterMillis = 5000

// voterChange is the next step in replacing a voter. The zero value means that nothing is left to do.
type voterChange struct {
	waitFor     string
	remove, add *replicaKey
}

func (s quorumSamples) voterChange(old model.Voter) voterChange {
	quorum := s.last()
	current, isVoter := quorum.voter(old.ID)
	// Nothing is left to do if the voter has a new directory, or is caught up on its old one and so has kept its disk.
	if isVoter && (keyOf(current).directory.String() != old.Directory || s.isCaughtUp(keyOf(current))) {
		return voterChange{}
	}
	// Once the voter is removed, any disk is acceptable, even the old one if it has come back.
	observer, isReady := lists.Find(quorum.Observers, func(r replica) bool { return r.ReplicaID == old.ID && s.isCaughtUp(keyOf(r)) })
	if !isReady {
		return voterChange{waitFor: fmt.Sprintf("controller %d to start on its new disk and catch up", old.ID)}
	}
	for _, other := range quorum.CurrentVoters {
		if other.ReplicaID != old.ID && !s.isCaughtUp(keyOf(other)) {
			return voterChange{waitFor: fmt.Sprintf("voter %d to catch up, before voter %d is replaced", other.ReplicaID, old.ID)}
		}
	}
	next := voterChange{add: new(keyOf(observer))}
	if isVoter {
		next.remove = new(keyOf(current))
	}
	return next
}

// ReplaceVoter is needed in a dynamic quorum, which identifies a voter by its disk and treats a controller on an empty
// disk as an observer.
func (c *cluster) ReplaceVoter(ctx context.Context, old model.Voter) (system.Readiness, error) {
	if old.Directory == "" {
		return system.Readiness{}, nil
	}
	if len(old.Listeners) == 0 {
		return system.Readiness{}, fmt.Errorf("no listener of voter %d was recorded, so the voter cannot be added to the quorum again", old.ID)
	}
	v, err := c.metadata(ctx, c.anyBroker())
	if err != nil {
		return system.Readiness{}, err
	}
	via, err := c.findForwarder(ctx, v)
	if err != nil {
		return system.Readiness{}, err
	}
	s, err := sampleQuorum(ctx, via, old.ID)
	if err != nil {
		return system.Readiness{}, err
	}
	next := s.voterChange(old)
	if next.add == nil {
		return system.Readiness{Pending: next.waitFor}, nil
	}
	if next.remove != nil {
		err = removeVoter(ctx, via, v.clusterID, *next.remove)
	}
	if err == nil {
		err = addVoter(ctx, via, v.clusterID, *next.add, old.Listeners)
	}
	// The leader times out while another change is in progress, or while it cannot reach the new voter.
	if errors.Is(err, kerr.RequestTimedOut) {
		return system.Pendingf("the quorum to accept controller %d (%v)", old.ID, err), nil
	}
	if err != nil {
		return system.Readiness{}, err
	}
	return system.Pendingf("the quorum to list controller %d as a voter", old.ID), nil
}

// removeVoter names the old directory, so that a late repeat of the request cannot remove the new voter.
func removeVoter(ctx context.Context, from kmsg.Requestor, clusterID string, key replicaKey) error {
	request := kmsg.NewPtrRemoveRaftVoterRequest()
	request.ClusterID, request.VoterID, request.VoterDirectoryID = &clusterID, key.id, key.directory
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil && !errors.Is(err, kerr.VoterNotFound) {
		return fmt.Errorf("removing voter %d with directory %s: %w", key.id, key.directory, err)
	}
	return nil
}

func addVoter(ctx context.Context, from kmsg.Requestor, clusterID string, key replicaKey, listeners []model.Listener) error {
	request := kmsg.NewPtrAddRaftVoterRequest()
	request.ClusterID, request.VoterID, request.VoterDirectoryID, request.TimeoutMillis = &clusterID, key.id, key.directory, addVoterMillis
	for _, l := range listeners {
		request.Listeners = append(request.Listeners, kmsg.AddRaftVoterRequestListener{Name: l.Name, Host: l.Host, Port: l.Port})
	}
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil && !errors.Is(err, kerr.DuplicateVoter) {
		return fmt.Errorf("adding voter %d with directory %s: %w", key.id, key.directory, err)
	}
	return nil
}
