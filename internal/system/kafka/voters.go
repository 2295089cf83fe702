package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

// readVoters returns the KRaft controllers. A cluster on ZooKeeper has none.
func (c *cluster) readVoters(ctx context.Context, forwarder forwardingBroker) ([]model.Voter, error) {
	if !forwarder.usesKRaft {
		return nil, nil
	}
	samples, err := sampleQuorum(ctx, forwarder)
	if err != nil {
		return nil, err
	}
	voters, err := samples.voters(parseVoters(forwarder.settings.value(votersKey)))
	if err != nil {
		return nil, err
	}
	return voters, c.setVoterPods(ctx, forwarder, voters)
}

// voters returns the quorum's voters. Before Kafka 3.9 the leader reports no addresses, so a voter's host then comes
// from configured, which has the hosts in controller.quorum.voters.
func (s quorumSamples) voters(configured map[int32]string) ([]model.Voter, error) {
	quorum := s.last()
	listeners := map[int32][]model.Listener{}
	for _, node := range quorum.nodes {
		for _, l := range node.Listeners {
			listeners[node.NodeID] = append(listeners[node.NodeID], model.Listener{Name: l.Name, Host: l.Host, Port: l.Port})
		}
	}
	var voters []model.Voter
	for _, r := range quorum.CurrentVoters {
		key := keyOf(r)
		voter := model.Voter{
			ID: key.id, Host: configured[key.id], Directory: key.directory.String(),
			Leader: key.id == quorum.LeaderID, CaughtUp: s.isCaughtUp(key),
		}
		if len(listeners[key.id]) > 0 {
			voter.Host = listeners[key.id][0].Host
		}
		if voter.Directory != "" {
			voter.Listeners = listeners[key.id]
		}
		if voter.Host == "" {
			return nil, fmt.Errorf("the address of KRaft voter %d is unknown", key.id)
		}
		voters = append(voters, voter)
	}
	slices.SortFunc(voters, func(a, b model.Voter) int { return cmp.Compare(a.ID, b.ID) })
	return voters, nil
}

// setVoterPods sets each voter's Pod, by looking up the voter's address. That address may belong to no pod, for example
// because it is a Service's address. If such a voter is also a broker, its address as a broker is looked up instead.
func (c *cluster) setVoterPods(ctx context.Context, forwarder forwardingBroker, voters []model.Voter) error {
	pods, err := c.config.Kube.Pods(ctx, c.config.Ref.Namespace)
	if err != nil {
		return err
	}
	var registered *kmsg.DescribeClusterResponse // read only if it is needed
	for i, voter := range voters {
		voters[i].Pod = system.PodNameAt(pods, voter.Host)
		if voters[i].Pod != "" {
			continue
		}
		if registered == nil {
			if registered, err = describeCluster(ctx, forwarder); err != nil {
				return err
			}
		}
		broker, _ := lists.Find(registered.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == voter.ID })
		voters[i].Pod = system.PodNameAt(pods, broker.Host)
	}
	return nil
}

// parseVoters reads a list of id@host:port.
func parseVoters(list string) map[int32]string {
	hosts := map[int32]string{}
	for entry := range strings.SplitSeq(list, ",") {
		number, address, _ := strings.Cut(strings.TrimSpace(entry), "@")
		id, idErr := strconv.ParseInt(number, 10, 32)
		if host, _, err := net.SplitHostPort(address); err == nil && idErr == nil {
			hosts[int32(id)] = host
		}
	}
	return hosts
}

// addVoterTimeoutMillis is how long the leader may take to check a new voter and commit its addition.
const addVoterTimeoutMillis = 5000

// voterChange is the next step in replacing a voter: what to wait for, or which disks to remove from and add to the
// quorum. The zero value means that nothing is left to do.
type voterChange struct {
	waitFor     string
	remove, add *replicaKey
}

func (s quorumSamples) nextVoterChange(old model.Voter) voterChange {
	quorum := s.last()
	current, isVoter := quorum.findVoter(old.ID)
	// Nothing is left to do if the quorum already lists the voter with a new directory id. The same is true if the
	// voter is caught up under its old directory id, which means that it has kept its disk.
	if isVoter && (keyOf(current).directory.String() != old.Directory || s.isCaughtUp(keyOf(current))) {
		return voterChange{}
	}
	// Any caught-up observer with the voter's id can be added. It may even be on the old disk, if that disk came back
	// after the voter was removed.
	observer, isReady := lists.Find(quorum.Observers, func(r quorumReplica) bool { return r.ReplicaID == old.ID && s.isCaughtUp(keyOf(r)) })
	if !isReady {
		return voterChange{waitFor: fmt.Sprintf("controller %d to start on its new disk and catch up", old.ID)}
	}
	for _, other := range quorum.CurrentVoters {
		if other.ReplicaID != old.ID && !s.isCaughtUp(keyOf(other)) {
			return voterChange{waitFor: fmt.Sprintf("voter %d to catch up, before voter %d is replaced", other.ReplicaID, old.ID)}
		}
	}
	change := voterChange{add: new(keyOf(observer))}
	if isVoter {
		change.remove = new(keyOf(current))
	}
	return change
}

// ReplaceVoter removes a voter's old disk from a dynamic quorum, and adds its new disk. Such a quorum identifies a
// voter by its disk, and treats a controller on an empty disk as an observer.
func (c *cluster) ReplaceVoter(ctx context.Context, old model.Voter) (system.Readiness, error) {
	if old.Directory == "" {
		return system.Readiness{}, nil
	}
	if len(old.Listeners) == 0 {
		return system.Readiness{}, fmt.Errorf("no listener of voter %d was recorded, so the voter cannot be added to the quorum again", old.ID)
	}
	v, err := c.readMetadata(ctx, c.anyBroker())
	if err != nil {
		return system.Readiness{}, err
	}
	forwarder, err := c.findForwarder(ctx, v)
	if err != nil {
		return system.Readiness{}, err
	}
	samples, err := sampleQuorum(ctx, forwarder, old.ID)
	if err != nil {
		return system.Readiness{}, err
	}
	change := samples.nextVoterChange(old)
	if change.add == nil {
		return system.Readiness{Pending: change.waitFor}, nil
	}
	if change.remove != nil {
		err = removeVoter(ctx, forwarder, v.clusterID, *change.remove)
	}
	if err == nil {
		err = addVoter(ctx, forwarder, v.clusterID, *change.add, old.Listeners)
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

// removeVoter removes a voter from the quorum. The request includes the old directory id, so that a delayed repeat of
// it cannot remove the voter once it is on its new disk.
func removeVoter(ctx context.Context, from kmsg.Requestor, clusterID string, key replicaKey) error {
	request := kmsg.NewPtrRemoveRaftVoterRequest()
	request.ClusterID, request.VoterID, request.VoterDirectoryID = &clusterID, key.id, key.directory
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil && !errors.Is(err, kerr.VoterNotFound) {
		return fmt.Errorf("removing voter %d with directory %s: %w", key.id, key.directory, recordUnansweredOnTimeout(ctx, err))
	}
	return nil
}

func addVoter(ctx context.Context, from kmsg.Requestor, clusterID string, key replicaKey, listeners []model.Listener) error {
	request := kmsg.NewPtrAddRaftVoterRequest()
	request.ClusterID, request.VoterID, request.VoterDirectoryID, request.TimeoutMillis = &clusterID, key.id, key.directory, addVoterTimeoutMillis
	for _, l := range listeners {
		request.Listeners = append(request.Listeners, kmsg.AddRaftVoterRequestListener{Name: l.Name, Host: l.Host, Port: l.Port})
	}
	answer, err := request.RequestWith(ctx, from)
	if err == nil {
		err = errorOf(answer.ErrorCode, answer.ErrorMessage)
	}
	if err != nil && !errors.Is(err, kerr.DuplicateVoter) {
		return fmt.Errorf("adding voter %d with directory %s: %w", key.id, key.directory, recordUnansweredOnTimeout(ctx, err))
	}
	return nil
}
