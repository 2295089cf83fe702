package guard

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/failover"
	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
)

// These spare a cloud's rate limit when a whole zone fails: at the default, a worker asks about ten machines in 10 s.
const (
	pollsPerInquest = 5
	mostInquests    = 10
)

// inquestTimeout bounds the age of a proof.
const inquestTimeout = 30 * time.Second

// coroner finds out whether the machines behind stuck pods are dead, and forces the pods if they are.
type coroner struct {
	*Guard
	mirror *mirror
	poll   time.Duration
	open   map[string]*inquest // by node
}

// inquest is the case of one node. It holds no proof, which is read anew each time.
type inquest struct {
	node string
	// stuck were Terminating before any provider was asked, so a machine that boots after its answer does not start them.
	stuck []*corev1.Pod
	due   time.Time
	pause time.Duration
	// said is what was last announced of each pod, by name, and logged of the node, under "".
	said map[string]string
}

func (c *coroner) pass(ctx context.Context) {
	open := map[string]*inquest{}
	for pod := range c.mirror.Pods() {
		if !failover.AwaitsKubelet(pod) {
			continue
		}
		// The pods of a Node that has been deleted are removed by Kubernetes itself.
		node := c.mirror.Node(pod.Spec.NodeName)
		if node == nil || inventory.NodeReady(node) || c.failoverOf(c.mirror, pod).Seconds == 0 {
			continue
		}
		if open[node.Name] == nil {
			open[node.Name] = cmp.Or(c.open[node.Name], &inquest{node: node.Name, said: map[string]string{}})
			open[node.Name].stuck = nil
		}
		open[node.Name].stuck = append(open[node.Name].stuck, pod)
	}
	c.open = open

	now := c.Clock.Now()
	due := slices.SortedFunc(maps.Values(open), func(a, b *inquest) int { return a.due.Compare(b.due) })
	due = slices.DeleteFunc(due, func(i *inquest) bool { return i.due.After(now) })
	var inquiring sync.WaitGroup
	defer inquiring.Wait()
	for _, i := range due[:min(len(due), mostInquests)] {
		i.pause = min(max(pollsPerInquest*c.poll, 2*i.pause), pollsPerRetry*c.poll)
		i.due = now.Add(i.pause)
		inquiring.Go(func() {
			if err := c.inquire(ctx, i); err != nil && ctx.Err() == nil && i.isNews("", err.Error()) {
				c.Logger.Error("Cannot see to the Terminating pods of a node that is not Ready.", "node", i.node, "error", err)
			}
		})
	}
}

func (i *inquest) isNews(subject, text string) bool {
	news := i.said[subject] != text
	i.said[subject] = text
	return news
}

// inquire reads everything that it acts on live, and the node once more before each deletion.
func (c *coroner) inquire(ctx context.Context, i *inquest) error {
	ctx, cancel := context.WithTimeout(ctx, inquestTimeout)
	defer cancel()
	node, err := c.Kube.Node(ctx, i.node)
	if err != nil || node == nil || inventory.NodeReady(node) {
		return err
	}
	var word observed.MachineState
	if _, declared := health.ProvenDead(node, word); !declared {
		var doubt string
		if word, doubt = health.CombineAnswers(provider.QueryProviders(ctx, c.Providers, "", model.MachineOf(node))); doubt != "" {
			if i.isNews("", doubt) {
				c.Logger.Warn("Pods stay Terminating, since their machine is not proven dead. If it is off, give the node the taint "+corev1.TaintNodeOutOfService+".", "node", i.node, "why", doubt)
			}
			return nil
		}
	}
	namespaces := map[string][]*corev1.Pod{}
	for _, pod := range i.stuck {
		namespaces[pod.Namespace] = append(namespaces[pod.Namespace], pod)
	}
	// One pod that cannot be forced must not keep the others.
	var first error
	for _, namespace := range slices.Sorted(maps.Keys(namespaces)) {
		snapshot, err := c.surroundings(ctx, namespaces[namespace])
		first = cmp.Or(first, err)
		if err != nil {
			continue
		}
		for _, pod := range namespaces[namespace] {
			if why := failover.WhyNotForced(snapshot, pod); why == "" {
				first = cmp.Or(first, c.force(ctx, pod, node, word))
			} else if i.isNews(inventory.NameOf(pod), why) {
				c.announce(ctx, failover.Notice{About: failover.ReferenceTo(pod), Reason: "FailoverHeld", Message: "The pod is not forced off the dead node " + i.node + ": " + why})
			}
		}
	}
	return first
}

// surroundings reads the pods' namespace, unless they have neither a claim nor a cluster to be judged by.
func (c *coroner) surroundings(ctx context.Context, pods []*corev1.Pod) (observed.Snapshot, error) {
	if !slices.ContainsFunc(pods, func(pod *corev1.Pod) bool {
		return c.Catalog.IsMember(pod) || len(inventory.PVCNames(pod)) > 0
	}) {
		return observed.Snapshot{Objects: inventory.Objects{Kinds: c.Kube.Kinds()}}, nil
	}
	objects, err := c.Kube.Read(ctx, kube.Scope{Namespace: pods[0].Namespace})
	objects.ClassKinds = c.ClassKinds
	return observed.Snapshot{Objects: objects, Clusters: c.Catalog.Find(objects.Pods)}, err
}

// force takes the providers' word only for the machine that they were asked about.
func (c *coroner) force(ctx context.Context, pod *corev1.Pod, asked *corev1.Node, word observed.MachineState) error {
	node, err := c.Kube.Node(ctx, asked.Name)
	if err != nil || node == nil || node.UID != asked.UID || node.Spec.ProviderID != asked.Spec.ProviderID {
		return err
	}
	evidence, dead := health.ProvenDead(node, word)
	if !dead {
		return nil
	}
	if err := c.Kube.ForceDeletePod(ctx, pod); err != nil {
		return err
	}
	c.announce(ctx, failover.Notice{About: failover.ReferenceTo(pod), Reason: "FailoverForced", Message: "Force-deleted the pod from the dead node " + node.Name + ": " + evidence})
	return nil
}
