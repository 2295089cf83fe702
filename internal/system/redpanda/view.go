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

// brokerView is the member list of a broker whose answers can be trusted, with the pod to send further requests to.
type brokerView struct {
	pod       *corev1.Pod
	pods      []corev1.Pod
	clusterID string
	members   []member
}

func (view brokerView) member(id int32) (member, bool) {
	return lists.Find(view.members, func(m member) bool { return *m.ID == id })
}

// runningPod returns the pod that runs at a member's address.
func (view brokerView) runningPod(m member) (*corev1.Pod, error) {
	pod := system.PodAt(view.pods, m.Address)
	if pod == nil || !system.IsRunning(pod) {
		return nil, fmt.Errorf("no pod runs at the address of broker %d", *m.ID)
	}
	return pod, nil
}

// readView returns the view of a started, active member of the cluster, other than the excluded broker. The broker must
// be a member, because a removed broker keeps answering from stale state.
func (c *cluster) readView(ctx context.Context, excluded int32) (brokerView, error) {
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
		view := brokerView{pod: &pods[i], pods: pods}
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
	view.clusterID = identity.ClusterID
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
	self, _ := view.member(identity.BrokerID)
	return self.isActive(), nil
}

// readAllViews returns the views of all members that are active and not dead, other than the excluded broker, by id. It
// fails unless there is at least one such member, and all of them answer.
func (c *cluster) readAllViews(ctx context.Context, excluded int32) (map[int32]brokerView, error) {
	first, err := c.readView(ctx, excluded)
	if err != nil {
		return nil, err
	}
	all := map[int32]brokerView{}
	for _, m := range first.members {
		if *m.ID == excluded || m.isDead() || !m.isActive() {
			continue
		}
		view := brokerView{pods: first.pods}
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

// findMember returns a member and a view that lists the member. The view may be the member's own, as it must be in a
// cluster with one broker.
func (c *cluster) findMember(ctx context.Context, id int32) (brokerView, member, error) {
	view, err := c.readView(ctx, noBroker)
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
