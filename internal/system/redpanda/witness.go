package redpanda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/system"
)

// witness is a broker whose word counts, and the member list that it gave.
type witness struct {
	pod       *corev1.Pod
	pods      []corev1.Pod
	clusterID string
	members   []member
}

func (w witness) member(id int32) (member, bool) {
	if i := slices.IndexFunc(w.members, func(m member) bool { return *m.ID == id }); i >= 0 {
		return w.members[i], true
	}
	return member{}, false
}

// witness finds a started, active member of the pinned cluster, other than the broker
// that the question is about. A removed broker goes on answering, from stale state.
func (c *cluster) witness(ctx context.Context, about int32) (witness, error) {
	pods, err := c.site.Brokers(ctx)
	if err != nil {
		return witness{}, err
	}
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == c.trusted }); i > 0 {
		pods[0], pods[i] = pods[i], pods[0]
	}
	var firstErr error
	for i := range pods {
		if !system.Running(&pods[i]) {
			continue
		}
		w := witness{pod: &pods[i], pods: pods}
		usable, err := c.examine(ctx, &w, about)
		if usable {
			c.trusted = w.pod.Name
			return w, nil
		}
		if firstErr == nil {
			firstErr = err
		}
	}
	if firstErr == nil {
		firstErr = errors.New("no other active broker is running")
	}
	return witness{}, firstErr
}

func (c *cluster) examine(ctx context.Context, w *witness, about int32) (bool, error) {
	identity, err := c.Identify(ctx, w.pod)
	if err != nil || identity.BrokerID == about {
		return false, err
	}
	if err := c.site.CheckID(identity.ClusterID); err != nil {
		return false, fmt.Errorf("%s: %w", w.pod.Name, err)
	}
	w.clusterID = identity.ClusterID
	var startup struct{ Status string }
	if err := c.admin.get(ctx, w.pod, "/v1/status/ready", &startup); err != nil || startup.Status != "ready" {
		return false, err
	}
	if err := c.admin.get(ctx, w.pod, "/v1/brokers", &w.members); err != nil {
		return false, err
	}
	if len(w.members) == 0 || slices.ContainsFunc(w.members, func(m member) bool { return m.ID == nil }) {
		return false, fmt.Errorf("%s gave an empty or incomplete member list", w.pod.Name)
	}
	self, _ := w.member(identity.BrokerID)
	return self.active(), nil
}

// witnesses are all the other members that are active and not dead, by id. Each must answer, and there is at least one.
func (c *cluster) witnesses(ctx context.Context, about int32) (map[int32]witness, error) {
	first, err := c.witness(ctx, about)
	if err != nil {
		return nil, err
	}
	all := map[int32]witness{}
	for _, m := range first.members {
		if *m.ID == about || m.dead() || !m.active() {
			continue
		}
		w := witness{pod: system.PodAt(first.pods, m.Address), pods: first.pods}
		if w.pod == nil || !system.Running(w.pod) {
			return nil, fmt.Errorf("no pod runs at the address of broker %d", *m.ID)
		}
		if usable, err := c.examine(ctx, &w, about); !usable {
			return nil, cmp.Or(err, fmt.Errorf("%s is not a started, active member", w.pod.Name))
		}
		all[*m.ID] = w
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s lists no other broker as alive", first.pod.Name)
	}
	return all, nil
}

// lookUp finds a member. It may be its own witness, as it must in a cluster of one.
func (c *cluster) lookUp(ctx context.Context, id int32) (witness, member, error) {
	w, err := c.witness(ctx, nobody)
	if err != nil {
		return w, member{}, err
	}
	m, listed := w.member(id)
	if !listed {
		return w, m, fmt.Errorf("%s does not list broker %d as a member", w.pod.Name, id)
	}
	return w, m, nil
}

// podOf returns the pod at a member's address, once that has said that it is this member.
func (c *cluster) podOf(ctx context.Context, w witness, m member) (*corev1.Pod, error) {
	pod := system.PodAt(w.pods, m.Address)
	if pod == nil || !system.Running(pod) {
		return nil, fmt.Errorf("no pod runs at the address of broker %d", *m.ID)
	}
	identity, err := c.Identify(ctx, pod)
	if err == nil && (identity.ClusterID != w.clusterID || identity.BrokerID != *m.ID) {
		err = fmt.Errorf("%s is now broker %d of cluster %s", pod.Name, identity.BrokerID, identity.ClusterID)
	}
	return pod, err
}
