package zookeeper

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/observed"
)

// A healthy follower applies a transaction a moment after its leader does, so a lagging follower is read again.
const (
	maxRereads  = 5
	rereadPause = 100 * time.Millisecond
)

func (e *ensemble) Observe(ctx context.Context) (observed.Cluster, error) {
	// ZooKeeper has no cluster id, so the ensemble's name serves as one.
	id := systemName + ":" + e.config.Ref.String()
	if err := e.config.CheckID(id); err != nil {
		return observed.Cluster{}, err
	}
	pods, err := e.config.BrokerPods(ctx)
	if err != nil {
		return observed.Cluster{}, err
	}
	slices.SortFunc(pods, func(a, b corev1.Pod) int { return strings.Compare(a.Name, b.Name) })
	s := ensembleState{members: lists.Map(pods, func(pod corev1.Pod) *member { return &member{pod: &pod} })}
	e.readStatuses(ctx, s.members)
	if leader := s.leader(); leader != nil {
		for range maxRereads {
			lagging := s.laggingFollowers()
			if len(lagging) == 0 {
				break
			}
			select {
			case <-time.After(rereadPause):
			case <-ctx.Done():
			}
			e.readStatuses(ctx, lagging)
		}
		// A leader that refuses mntr is still the leader. A leader that does not answer may have just stopped.
		answer, err := e.send(ctx, leader.pod, "mntr")
		s.counts = parseLeaderCounts(answer)
		if err != nil || strings.Contains(answer, "not currently serving") {
			leader.status, leader.err = status{}, err
		}
	}
	if err := ctx.Err(); err != nil {
		return observed.Cluster{}, err
	}
	// If Decant has never reached this ensemble, silence more likely means a wrong port or TLS setting than an outage.
	if e.config.Ref.ID == "" && !slices.ContainsFunc(s.members, func(m *member) bool { return m.answered }) {
		return observed.Cluster{}, fmt.Errorf("no member answers (%s: %w)", s.members[0].pod.Name, s.members[0].err)
	}
	if s.counts.voters == nil {
		if s.wantedPods, err = e.wantedPods(ctx, pods); err != nil {
			return observed.Cluster{}, err
		}
	}
	voters := s.voters()
	return observed.Cluster{ID: id, Voters: voters, Unhealthy: s.problems(voters)}, nil
}

// wantedPods returns how many pods the members' StatefulSets should have. Without mntr, nothing else shows that the
// last two pods are missing.
func (e *ensemble) wantedPods(ctx context.Context, pods []corev1.Pod) (total int, _ error) {
	counted := map[string]bool{}
	for i := range pods {
		owner := metav1.GetControllerOf(&pods[i])
		if owner == nil || owner.Kind != "StatefulSet" || counted[owner.Name] {
			continue
		}
		set, err := e.config.Kube.StatefulSet(ctx, pods[i].Namespace, owner.Name)
		if err != nil {
			return 0, err
		}
		counted[owner.Name] = true
		total += int(ptr.Deref(set.Spec.Replicas, 1))
	}
	return total, nil
}

func (e *ensemble) readStatuses(ctx context.Context, members []*member) {
	var group sync.WaitGroup
	for _, m := range members {
		group.Go(func() {
			var answer string
			m.status = status{}
			answer, m.err = e.send(ctx, m.pod, "srvr")
			if m.err == nil {
				m.answered = true
				m.status, m.err = parseStatus(answer)
			}
		})
	}
	group.Wait()
}
