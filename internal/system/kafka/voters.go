package kafka

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

// voters returns the KRaft controllers. A cluster on ZooKeeper has none.
func (c *cluster) voters(ctx context.Context, via forwarder) ([]model.Voter, error) {
	if !via.kraft {
		return nil, nil
	}
	s, err := sampleQuorum(ctx, via)
	if err != nil {
		return nil, err
	}
	voters, err := s.voters(parseVoters(via.settings.value(votersKey)))
	if err != nil {
		return nil, err
	}
	return voters, c.findVoterPods(ctx, via, voters)
}

// voters converts the samples to voters. It takes an address from the configuration if the leader reports none, as
// before Kafka 3.9.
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

// findVoterPods sets each voter's Pod. If a voter's address belongs to no pod, for example because it is a Service's,
// the voter may also be a broker, and is then found by the broker's address.
func (c *cluster) findVoterPods(ctx context.Context, via forwarder, voters []model.Voter) error {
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
			if registry, err = describeCluster(ctx, via); err != nil {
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
