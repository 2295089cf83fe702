package adapter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/test/sim/brokers"
)

type kafka struct{ link }

// view is a Kafka cluster at one moment: assignments from a broker, and moves from the controller.
type view struct {
	metadata   *brokers.Metadata
	partitions []partition
	voters     []brokers.Voter
	// disks has an entry for each live broker that answered.
	disks map[int32]disk
}

type partition struct {
	brokers.Partition
	// unsettled is true while the assignment is changing, so that no new move may be based on it.
	unsettled bool
	bytes     int64
}

func (p *partition) id() plan.PartitionID { return plan.PartitionID(p.PartitionID) }

type disk struct {
	plan.Disk
	logs []brokers.Log
}

func diskOf(p *brokers.Process) disk {
	free, total := p.Space()
	return disk{plan.Disk{Free: free, Total: total}, p.Logs()}
}

func (d disk) log(id brokers.PartitionID) (bytes int64, stored bool) {
	for _, log := range d.logs {
		if log.PartitionID == id {
			return log.Bytes, true
		}
	}
	return 0, false
}

// listedIn fails if the disk holds a topic that the metadata does not list.
func (d disk) listedIn(metadata *brokers.Metadata) error {
	for _, log := range d.logs {
		if find(metadata, log.PartitionID) == nil {
			return fmt.Errorf("brokers store %s, which the metadata does not list", log.Topic)
		}
	}
	return nil
}

// control is what only the controller can tell, with the assignments that a broker showed just before.
type control struct {
	before, moves *brokers.Metadata
	voters        []brokers.Voter
}

func (k *kafka) control(ctx context.Context) (control, error) {
	return ask(ctx, k.link, anyBroker, "reassignments", func(p *brokers.Process, lag time.Duration) (control, error) {
		if !k.truth.HasMajority() {
			return control{}, brokers.ErrNoController
		}
		return control{p.Metadata(lag), k.truth.Metadata(), k.truth.Voters()}, nil
	})
}

func (k *kafka) read(ctx context.Context) (*view, error) {
	first, err := k.control(ctx)
	if err != nil {
		return nil, err
	}
	v, err := ask(ctx, k.link, anyBroker, "metadata and disks", func(p *brokers.Process, lag time.Duration) (*view, error) {
		v := &view{metadata: p.Metadata(lag), voters: first.voters, disks: map[int32]disk{}}
		for _, id := range liveIDs(v.metadata) {
			if other, err := k.truth.DialBroker(id); err == nil {
				v.disks[id] = diskOf(other)
			}
		}
		return v, nil
	})
	if err != nil {
		return nil, err
	}
	v.partitions = make([]partition, len(v.metadata.Partitions))
	for i, listed := range v.metadata.Partitions {
		p, earlier := &v.partitions[i], find(first.before, listed.PartitionID)
		p.Partition, p.unsettled = listed, earlier == nil || !slices.Equal(earlier.Replicas, listed.Replicas)
		p.Adding, p.Removing = nil, nil // a broker's metadata does not tell
		if move := find(first.moves, p.PartitionID); move != nil && move.Moving() {
			p.Replicas, p.Adding, p.Removing, p.unsettled = move.Replicas, move.Adding, move.Removing, true
		}
		for _, id := range p.Replicas {
			bytes, _ := v.disks[id].log(p.PartitionID)
			p.bytes = max(p.bytes, bytes)
		}
	}
	return v, nil
}

// complete fails unless every disk was read and holds only topics that the metadata lists.
func (v *view) complete() error {
	for _, id := range liveIDs(v.metadata) {
		d, read := v.disks[id]
		if !read {
			return fmt.Errorf("broker %d does not list its log directories", id)
		}
		if err := d.listedIn(v.metadata); err != nil {
			return err
		}
	}
	return nil
}

func (v *view) uncopied(p *partition, id int32) int64 {
	bytes, _ := v.disks[id].log(p.PartitionID)
	return p.bytes - bytes
}

// state is the view as the planner takes it. A fenced broker shows only by its replicas, and without its rack.
func (v *view) state(clusterID string) plan.Cluster {
	state := plan.Cluster{ID: clusterID, KeepsEmptyMembers: true, ListsLagging: true, Partitions: make([]plan.Partition, len(v.partitions))}
	ids, incoming := liveIDs(v.metadata), map[int32]int64{}
	var down, leaderless, lagging []string
	for i := range v.partitions {
		p := &v.partitions[i]
		state.Partitions[i] = plan.Partition{PartitionID: p.id(), Replicas: p.Target(), Lagging: p.Lagging(), Moving: p.unsettled, Bytes: p.bytes, MinInSync: p.MinInSync}
		for _, id := range p.Adding {
			incoming[id] += v.uncopied(p, id)
		}
		for _, id := range p.Replicas {
			if !slices.Contains(ids, id) {
				ids, down = append(ids, id), append(down, fmt.Sprint(id))
			}
		}
		if p.Leader == brokers.Nobody {
			leaderless = append(leaderless, p.String())
		} else if len(state.Partitions[i].Lagging) > 0 {
			lagging = append(lagging, p.String())
		}
	}
	slices.Sort(ids)
	for _, id := range ids {
		b := plan.Broker{ID: id}
		if m, _ := v.metadata.Member(id); m.Alive {
			b.Alive, b.Rack = true, m.Rack
		}
		if d, read := v.disks[id]; read {
			b.Disk = &plan.Disk{Free: d.Free - incoming[id], Total: d.Total}
		}
		state.Brokers = append(state.Brokers, b)
	}
	state.Unhealthy = problems(down, leaderless, lagging)
	return state
}

// outsideVoter stands for a quorum that runs beyond Kubernetes.
var outsideVoter = plan.Voter{ID: 9000, Host: "controller.outside.test", Leader: true, CaughtUp: true}

func (k *kafka) Observe(ctx context.Context) (plan.Cluster, error) {
	v, err := k.read(ctx)
	if err != nil {
		return plan.Cluster{}, err
	}
	pods, err := k.site.Kube.Pods(ctx, k.site.Ref.Namespace)
	if err != nil {
		return plan.Cluster{}, err
	}
	state := v.state(k.id)
	if err := v.complete(); err != nil {
		state.Unhealthy = append(state.Unhealthy, err.Error())
	}
	for i, b := range state.Brokers {
		if m, _ := v.metadata.Member(b.ID); m.Alive {
			state.Brokers[i].Host, state.Brokers[i].Pod = m.Pod, nameIfAmong(pods, m.Pod)
		}
	}
	for _, m := range v.metadata.Members {
		if !m.Alive && !m.Removed {
			state.Fenced = append(state.Fenced, plan.Broker{ID: m.ID, Host: m.Pod, Pod: nameIfAmong(pods, m.Pod), Rack: m.Rack})
		}
	}
	for _, voter := range v.voters {
		state.Voters = append(state.Voters, plan.Voter{
			ID: voter.ID, Host: voter.Pod, Pod: nameIfAmong(pods, voter.Pod), Leader: voter.Leader, CaughtUp: voter.CaughtUp,
		})
	}
	if len(state.Voters) == 0 {
		state.Voters = []plan.Voter{outsideVoter}
	}
	return state, nil
}
