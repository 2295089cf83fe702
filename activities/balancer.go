package activities

import (
	"context"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/system"
)

// rebalance asks the cluster to move replicas onto the replacement brokers. It skips this if there are surge brokers,
// because the surge brokers are about to be emptied onto the replacements.
func (s session) rebalance(ctx context.Context, balancer system.Balancer, replacements []model.Replacement, _ system.MoveOptions) (system.MoveStatus, error) {
	var ids []int32
	for _, replacement := range replacements {
		if replacement.NewID != nil {
			ids = append(ids, *replacement.NewID)
		}
	}
	if len(ids) == 0 {
		return system.MoveStatus{Done: true}, nil
	}
	objects, err := s.a.objects(ctx, kube.Scope{Namespace: s.ref.Namespace})
	if err != nil || s.a.findSurgeWorkload(objects, s.owner, s.ref) != nil {
		return system.MoveStatus{Done: err == nil}, err
	}
	return balancer.Rebalance(ctx, ids)
}
