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
	return voters, c.findVoterPods(ctx, forwarder, voters)
}

// voters converts the samples to voters. If the leader reports no address for a voter, as before Kafka 3.9, it uses the
// configured address.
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

// findVoterPods sets each voter's Pod. A voter's address may belong to no pod, for example because it is a Service's
// address. If that voter is also a broker, its pod is then found by the broker's address.
func (c *cluster) findVoterPods(ctx context.Context, forwarder forwardingBroker, voters []model.Voter) error {
	pods, err := c.config.Kube.Pods(ctx, c.config.Ref.Namespace)
	if err != nil {
		return err
	}
	var registry *kmsg.DescribeClusterResponse // read only if it is needed
	for i, voter := range voters {
		voters[i].Pod = system.PodNameAt(pods, voter.Host)
		if voters[i].Pod != "" {
			continue
		}
		if registry == nil {
			if registry, err = describeCluster(ctx, forwarder); err != nil {
				return err
			}
		}
		broker, _ := lists.Find(registry.Brokers, func(b kmsg.DescribeClusterResponseBroker) bool { return b.NodeID == voter.ID })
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

// addVoterMillis is how long the leader may take to check a new voter and commit it.
const addVoterMillis = 5000

// nextVoterChange is the next step in replacing a voter. The zero value means that nothing is left to do.
type voterChange struct {
	waitFor     string
	remove, add *replicaKey
}

func (s quorumSamples) nextVoterChange(old model.Voter) voterChange {
	quorum := s.last()
	current, isVoter := quorum.voter(old.ID)
	// Nothing is left to do if the voter has a new directory, or is caught up on its old one and so has kept its disk.
	if isVoter && (keyOf(current).directory.String() != old.Directory || s.isCaughtUp(keyOf(current))) {
		return voterChange{}
	}
	// Any caught-up disk with the voter's id can be added. That includes the old disk, if it came back after the voter
	// was removed.
	observer, isReady := lists.Find(quorum.Observers, func(r quorumReplica) bool { return r.ReplicaID == old.ID && s.isCaughtUp(keyOf(r)) })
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
	next := samples.nextVoterChange(old)
	if next.add == nil {
		return system.Readiness{Pending: next.waitFor}, nil
	}
	if next.remove != nil {
		err = removeVoter(ctx, forwarder, v.clusterID, *next.remove)
	}
	if err == nil {
		err = addVoter(ctx, forwarder, v.clusterID, *next.add, old.Listeners)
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
