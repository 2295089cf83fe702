package strimzi

import (
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

var IsUnrestorable = isUnrestorable

// RemovedFromPool reads the change from the pool's annotations.
func RemovedFromPool(s observed.Snapshot, cluster model.ClusterRef, pool *NodePool) []model.Member {
	change, _ := changeOf(kube.Owner(s.Run), pool)
	return restorableBrokers(s.Objects, cluster, pool, change)
}
