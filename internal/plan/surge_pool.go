package plan

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/upgrade"
)

// inTemporaryPool fills in the KafkaNodePool of brokers that a surge adds beside a pool whose nodes
// are controllers too, since Strimzi cannot scale such a pool. It returns the new pool, which may not exist yet.
func (r surgePlanner) inTemporaryPool(surge *model.Surge) (inventory.Workload, []upgrade.Blocker) {
	template := r.s.NodePool(r.found.Ref.Namespace, r.first.Pool)
	pool := r.s.NodePool(template.Namespace, template.Name+"-surge")
	blockers := mayResizeAPoolOf(r.s.Objects, template)
	switch {
	case pool == nil:
		pool = &inventory.NodePool{ObjectMeta: metav1.ObjectMeta{Namespace: template.Namespace, Name: template.Name + "-surge", Labels: template.Labels}}
		pool.Spec.Storage = template.Spec.Storage
	case pool.Labels[model.CopyOfLabel] != template.Name:
		blockers = append(blockers, nameIsTaken(pool))
	}
	surge.Pool, surge.CopyOf = pool.Name, template.Name
	cluster := r.Cluster
	cluster.Brokers = slices.DeleteFunc(slices.Clone(cluster.Brokers), func(b observed.Broker) bool { return !r.found.State.Lists(b.ID) }) // a forecast's blank brokers have made-up ids
	for range surge.Brokers {
		id := successorID(r.s, cluster, pool, r.first.ID)
		surge.IDs, surge.Pods, cluster.Brokers = append(surge.IDs, id), append(surge.Pods, pool.PodName(id)), append(cluster.Brokers, observed.Broker{ID: id})
		blockers = append(blockers, checkListeners(r.s.Objects, template, r.first.ID, id)...)
	}
	return r.s.PoolWorkload(pool), blockers
}
