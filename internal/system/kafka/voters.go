package kafka

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kmsg"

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
	slices.SortFunc(voters, func(a, b model.Voter) int { return int(a.ID) - int(b.ID) })
	return voters, nil
}

// findVoterPods sets each voter's Pod. If a voter's address belongs to no pod, for example because it is a Service's,
// the voter may also be a broker, and is then found by the broker's address.
func (c *cluster) findVoterPods(ctx context.Context, via forwarder, voters []model.Voter) error {
	pods, err := c.config.Kube.Pods(ctx, c.config.Ref.Namespace)
	if err != nil {
		return err
	}
	var brokers map[int32]string
	for i, voter := range voters {
		pod := system.PodAt(pods, voter.Host)
		if pod == nil && brokers == nil {
			if brokers, err = registeredHosts(ctx, via); err != nil {
				return err
			}
		}
		if pod == nil {
			pod = system.PodAt(pods, brokers[voter.ID])
		}
		if pod != nil {
			voters[i].Pod = pod.Name
		}
	}
	return nil
}

// registeredHosts returns each broker's host. From Kafka 4.0 on, that includes the fenced brokers.
func registeredHosts(ctx context.Context, from kmsg.Requestor) (map[int32]string, error) {
	answer, err := describeCluster(ctx, from)
	if err != nil {
		return nil, err
	}
	hosts := map[int32]string{}
	for _, broker := range answer.Brokers {
		hosts[broker.NodeID] = broker.Host
	}
	return hosts, nil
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
