package redpanda

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/system"
)

// brokerView is the cluster as one trusted broker sees it. A broker is trusted if it has finished starting and is an
// active member of the expected cluster.
type brokerView struct {
	// pod is the trusted broker's pod, to which further requests go. brokerPods are the pods of all the cluster's
	// brokers.
	pod        *corev1.Pod
	brokerPods []corev1.Pod
	clusterID  string
	// brokerID is the trusted broker's id.
	brokerID int32
	members  []member
}

func (view brokerView) member(id int32) (member, bool) {
	return lists.Find(view.members, func(m member) bool { return *m.ID == id })
}

// memberIDs returns the members' ids in ascending order.
func (view brokerView) memberIDs() []int32 {
	return slices.Sorted(slices.Values(lists.Map(view.members, func(m member) int32 { return *m.ID })))
}

// runningPod returns the pod that runs at a member's address.
func (view brokerView) runningPod(m member) (*corev1.Pod, error) {
	pod := system.PodAt(view.brokerPods, m.Address)
	if pod == nil || !system.IsRunning(pod) {
		return nil, fmt.Errorf("no pod runs at the address of broker %d", *m.ID)
	}
	return pod, nil
}

// readViewExcluding returns the view of any trusted broker other than the excluded one. A trusted broker must be an
// active member because a removed broker keeps answering from stale state.
func (c *cluster) readViewExcluding(ctx context.Context, excluded int32) (brokerView, error) {
	pods, err := c.config.BrokerPods(ctx)
	if err != nil {
		return brokerView{}, err
	}
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == c.lastViewPod }); i > 0 {
		pods[0], pods[i] = pods[i], pods[0]
	}
	var firstErr error
	for i := range pods {
		if !system.IsRunning(&pods[i]) {
			continue
		}
		view := brokerView{pod: &pods[i], brokerPods: pods}
		isTrusted, err := c.fillView(ctx, &view, excluded)
		if isTrusted {
			c.lastViewPod = view.pod.Name
			return view, nil
		}
		firstErr = cmp.Or(firstErr, err)
	}
	return brokerView{}, cmp.Or(firstErr, errors.New("no other active broker is running"))
}

// fillView reads the view of the broker in view.pod, and reports whether that view can be trusted.
func (c *cluster) fillView(ctx context.Context, view *brokerView, excluded int32) (bool, error) {
	identity, err := c.Identify(ctx, view.pod)
	if err != nil || identity.BrokerID == excluded {
		return false, err
	}
	if err := c.config.CheckClusterID(identity.ClusterID); err != nil {
		return false, fmt.Errorf("%s: %w", view.pod.Name, err)
	}
	view.clusterID, view.brokerID = identity.ClusterID, identity.BrokerID
	var startup struct{ Status string }
	if err := c.admin.get(ctx, view.pod, "/v1/status/ready", &startup); err != nil || startup.Status != "ready" {
		return false, err
	}
	if err := c.admin.get(ctx, view.pod, "/v1/brokers", &view.members); err != nil {
		return false, err
	}
	if len(view.members) == 0 || slices.ContainsFunc(view.members, func(m member) bool { return m.ID == nil }) {
		return false, fmt.Errorf("%s gave an empty or incomplete member list", view.pod.Name)
	}
	broker, _ := view.member(identity.BrokerID)
	return broker.isActive(), nil
}

// readAllViewsExcluding returns, by broker id, the view of each active broker that is not dead, other than the excluded
// one. It fails if there is no such broker, or if any of them does not give a trusted view.
func (c *cluster) readAllViewsExcluding(ctx context.Context, excluded int32) (map[int32]brokerView, error) {
	first, err := c.readViewExcluding(ctx, excluded)
	if err != nil {
		return nil, err
	}
	all := map[int32]brokerView{}
	for _, m := range first.members {
		if *m.ID == excluded || m.isDead() || !m.isActive() {
			continue
		}
		view := brokerView{brokerPods: first.brokerPods}
		if view.pod, err = first.runningPod(m); err != nil {
			return nil, err
		}
		if isTrusted, err := c.fillView(ctx, &view, excluded); !isTrusted {
			return nil, cmp.Or(err, fmt.Errorf("%s is not a started, active member", view.pod.Name))
		}
		all[*m.ID] = view
	}
	if len(all) == 0 {
		return nil, fmt.Errorf("%s lists no other broker as alive", first.pod.Name)
	}
	return all, nil
}

// findMember returns the broker with the given id, and a view that lists it. The view may come from that same broker,
// because a cluster may have no other.
func (c *cluster) findMember(ctx context.Context, id int32) (brokerView, member, error) {
	view, err := c.readViewExcluding(ctx, noBroker)
	if err != nil {
		return view, member{}, err
	}
	m, listed := view.member(id)
	if !listed {
		return view, m, fmt.Errorf("%s does not list broker %d as a member", view.pod.Name, id)
	}
	return view, m, nil
}

// confirmedPod returns the pod at a member's address, after the pod has confirmed that it runs this member.
func (c *cluster) confirmedPod(ctx context.Context, view brokerView, m member) (*corev1.Pod, error) {
	pod, err := view.runningPod(m)
	if err != nil {
		return nil, err
	}
	identity, err := c.Identify(ctx, pod)
	if err == nil && (identity.ClusterID != view.clusterID || identity.BrokerID != *m.ID) {
		err = fmt.Errorf("%s is now broker %d of cluster %s", pod.Name, identity.BrokerID, identity.ClusterID)
	}
	return pod, err
}
