package adapter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/quorum"
	"github.com/decant/decant/test/sim/brokers"
)

type redpanda struct {
	link
	// trusted is the pod that last served as witness.
	trusted string
}

// redpandaLedger is Redpanda's entry in a cluster's lock.
type redpandaLedger struct {
	rateChange
	Lifted int64 `json:"lifted,omitempty"`
	// SteppedDown are the brokers whose maintenance flag is Decant's to clear.
	SteppedDown []int32 `json:"steppedDown,omitempty"`
}

// witness is a broker whose word counts, and what it said.
type witness struct {
	target
	*brokers.Metadata
	id   int32
	pods []corev1.Pod
}

// listed finds a member that has not been removed.
func (w witness) listed(id int32) (brokers.Member, bool) {
	if m, known := w.Member(id); known && !m.Removed {
		return m, true
	}
	return brokers.Member{}, false
}

func (w witness) members() []brokers.Member {
	return slices.DeleteFunc(slices.Clone(w.Members), func(m brokers.Member) bool { return m.Removed })
}

// witness finds an active member other than the broker that the question is about.
func (r *redpanda) witness(ctx context.Context, about int32) (witness, error) {
	pods, err := r.site.Brokers(ctx)
	if err != nil {
		return witness{}, err
	}
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == r.trusted }); i > 0 {
		pods[0], pods[i] = pods[i], pods[0]
	}
	var firstErr error
	for i := range pods {
		if !quorum.Running(&pods[i]) {
			continue
		}
		w, usable, err := r.examine(ctx, pods[i].Name, about)
		if usable {
			w.pods, r.trusted = pods, w.name
			return w, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return witness{}, cmp.Or(firstErr, errors.New("no other active broker is running"))
}

func (r *redpanda) examine(ctx context.Context, pod string, about int32) (w witness, usable bool, err error) {
	w, err = ask(ctx, r.link, inPod(pod), "members", func(p *brokers.Process, lag time.Duration) (witness, error) {
		return witness{target: inPod(pod), Metadata: p.Metadata(lag), id: p.ID()}, nil
	})
	if err != nil {
		return w, false, err
	}
	self, listed := w.listed(w.id)
	return w, listed && !self.Draining && w.id != about, nil
}

// report is a broker's account of health and partitions.
type report struct {
	*brokers.Metadata
	disks      map[int32]*plan.Disk
	controlled bool
}

func (r *redpanda) Observe(ctx context.Context) (plan.Cluster, error) {
	w, err := r.witness(ctx, brokers.Nobody)
	if err != nil {
		return plan.Cluster{}, err
	}
	health, err := ask(ctx, r.link, w.target, "health and partitions", func(p *brokers.Process, lag time.Duration) (report, error) {
		health := report{p.Metadata(lag), map[int32]*plan.Disk{}, r.truth.HasMajority()}
		for _, id := range liveIDs(health.Metadata) {
			if other, err := r.truth.DialBroker(id); err == nil {
				free, total := other.Space()
				health.disks[id] = &plan.Disk{Free: free, Total: total}
			}
		}
		return health, nil
	})
	if err != nil {
		return plan.Cluster{}, err
	}
	state := plan.Cluster{ID: r.id, BrokersVote: true, Unhealthy: health.problems(), Partitions: health.partitions()}
	for _, m := range w.members() {
		state.Brokers = append(state.Brokers, plan.Broker{
			ID: m.ID, Host: m.Pod, Pod: nameIfAmong(w.pods, m.Pod), Rack: m.Rack,
			Alive: m.Alive, Leaving: m.Draining, InMaintenance: m.InMaintenance, Disk: health.disks[m.ID],
		})
	}
	return state, nil
}

func (r report) problems() []string {
	var down, leaderless, lagging []string
	for _, m := range r.Members {
		if !m.Alive && !m.Removed {
			down = append(down, fmt.Sprint(m.ID))
		}
	}
	for _, p := range r.Partitions {
		if p.Leader == brokers.Nobody {
			leaderless = append(leaderless, p.String())
		} else if len(p.Lagging()) > 0 {
			lagging = append(lagging, p.String())
		}
	}
	found := problems(down, leaderless, lagging)
	if len(found) == 0 && !r.controlled {
		return []string{"Redpanda does not report itself healthy no_elected_controller"}
	}
	return found
}

// partitions takes each to be of the average size on its fullest broker, since Redpanda's list has no sizes.
func (r report) partitions() []plan.Partition {
	partitions, held := make([]plan.Partition, len(r.Partitions)), map[int32]int64{}
	for i, p := range r.Partitions {
		target := p.Target()
		partitions[i] = plan.Partition{PartitionID: plan.PartitionID(p.PartitionID), Replicas: target, Moving: p.Moving(), MinInSync: len(target)/2 + 1}
		for _, id := range target {
			held[id]++
		}
	}
	for i, p := range partitions {
		for _, id := range p.Replicas {
			if d := r.disks[id]; d != nil {
				partitions[i].Bytes = max(partitions[i].Bytes, (d.Total-d.Free)/held[id])
			}
		}
	}
	return partitions
}

// Copies has every other active, live member list what the broker holds, and then reads the Raft state, which does not lag.
func (r *redpanda) Copies(ctx context.Context, id int32) (plan.Copies, error) {
	first, err := r.witness(ctx, id)
	if err != nil {
		return plan.Copies{}, err
	}
	var witnesses []int32
	var held []brokers.PartitionID
	out := true
	for _, m := range first.members() {
		if m.ID == id || !m.Alive || m.Draining {
			continue
		}
		w, usable, err := r.examine(ctx, m.Pod, id)
		if !usable {
			return plan.Copies{}, cmp.Or(err, fmt.Errorf("%s is not a started, active member", m.Pod))
		}
		if _, known := w.Member(id); !known {
			return plan.Copies{}, fmt.Errorf("%s shows broker %d neither as a member nor as removed", m.Pod, id)
		}
		witnesses, out = append(witnesses, m.ID), out && !w.Alive(id)
		for _, p := range w.Partitions {
			if slices.Contains(p.Replicas, id) && !slices.Contains(held, p.PartitionID) {
				held = append(held, p.PartitionID)
			}
		}
	}
	if len(witnesses) == 0 {
		return plan.Copies{}, errNoWitness
	}
	return ask(ctx, r.link, first.target, "Raft state", func(*brokers.Process, time.Duration) (plan.Copies, error) {
		copies := plan.Copies{Out: out && (len(held) == 0 || !r.answers(id)), Witnesses: fmt.Sprintf("brokers %v of cluster %s", witnesses, r.id)}
		for _, name := range held {
			p := find(r.truth.Metadata(), name)
			if p == nil {
				return copies, fmt.Errorf("%s: %w", name, brokers.ErrNotFound)
			}
			beside := plan.Copy{PartitionID: plan.PartitionID(name), Needed: p.MinInSync}
			if r.answers(p.Leader) {
				beside.InSync = slices.DeleteFunc(without(p.InSync, p.Adding...), func(other int32) bool { return other == id || !r.answers(other) })
				slices.Sort(beside.InSync)
			}
			copies.Partitions = append(copies.Partitions, beside)
		}
		return copies, nil
	})
}

// answers is for use while a request is served.
func (r *redpanda) answers(id int32) bool {
	_, err := r.truth.DialBroker(id)
	return err == nil
}
