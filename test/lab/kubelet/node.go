package kubelet

import (
	"context"
	"math/rand/v2"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

func (k *Kubelet) register(ctx context.Context) error {
	node, err := k.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: k.machine.Name, Labels: k.machine.Labels},
		Spec:       corev1.NodeSpec{ProviderID: k.machine.ProviderID},
		Status:     k.nodeStatus(),
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return k.updateNodeStatus(ctx)
	}
	if err == nil {
		k.nodeUID = node.UID
	}
	return err
}

// runHeartbeats sends heartbeats until ctx ends. The first comes after a random delay, so that machines that booted
// together do not send them at the same moments.
func (k *Kubelet) runHeartbeats(ctx context.Context) {
	for delay := rand.N(k.HeartbeatInterval); ; delay = k.HeartbeatInterval {
		select {
		case <-ctx.Done():
			return
		case <-time.After(delay):
			k.heartbeat(ctx)
		}
	}
}

func (k *Kubelet) heartbeat(ctx context.Context) {
	node, err := k.Cache.nodes.Get(k.machine.Name)
	if err == nil && !k.isReadyInThisBoot(node) {
		err = k.updateNodeStatus(ctx)
	}
	if err == nil {
		err = k.renewLease(ctx)
	}
	// Ignore a deleted Node. Like a real kubelet, the lab's kubelet recreates its Node only at the next boot.
	if err != nil && !apierrors.IsNotFound(err) && ctx.Err() == nil {
		k.Log.Warn("heartbeat failed", "error", err)
	}
}

// updateNodeStatus writes the Node's status, unless the Node is already Ready with this boot id.
func (k *Kubelet) updateNodeStatus(ctx context.Context) error {
	nodes := k.Client.CoreV1().Nodes()
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		node, err := nodes.Get(ctx, k.machine.Name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		k.nodeUID = node.UID
		if k.isReadyInThisBoot(node) {
			return nil
		}
		node.Status = k.nodeStatus()
		_, err = nodes.UpdateStatus(ctx, node, metav1.UpdateOptions{})
		return err
	})
}

func (k *Kubelet) isReadyInThisBoot(node *corev1.Node) bool {
	return node.Status.NodeInfo.BootID == k.bootID && isNodeReady(node)
}

func (k *Kubelet) renewLease(ctx context.Context) (err error) {
	leases := k.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	spec := coordinationv1.LeaseSpec{HolderIdentity: &k.machine.Name, LeaseDurationSeconds: new(int32(40)), RenewTime: new(metav1.NowMicro())}
	lease := k.lease
	k.lease = nil // if this renewal fails, the next renewal reads the lease again
	if lease == nil {
		lease, err = leases.Get(ctx, k.machine.Name, metav1.GetOptions{})
	}
	if apierrors.IsNotFound(err) {
		owner := metav1.OwnerReference{APIVersion: "v1", Kind: "Node", Name: k.machine.Name, UID: k.nodeUID}
		meta := metav1.ObjectMeta{Name: k.machine.Name, OwnerReferences: []metav1.OwnerReference{owner}}
		lease, err = leases.Create(ctx, &coordinationv1.Lease{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
	} else if err == nil {
		lease.Spec = spec
		lease, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	if err == nil {
		k.lease = lease
	}
	return err
}

func (k *Kubelet) nodeStatus() corev1.NodeStatus {
	resources := corev1.ResourceList{
		corev1.ResourceCPU:    resource.MustParse("8"),
		corev1.ResourceMemory: resource.MustParse("32Gi"),
		corev1.ResourcePods:   resource.MustParse("110"),
	}
	condition := func(kind corev1.NodeConditionType, status corev1.ConditionStatus, reason string) corev1.NodeCondition {
		return corev1.NodeCondition{Type: kind, Status: status, Reason: reason, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()}
	}
	return corev1.NodeStatus{
		Capacity:    resources,
		Allocatable: resources,
		Conditions: []corev1.NodeCondition{
			condition(corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory"),
			condition(corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure"),
			condition(corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID"),
			condition(corev1.NodeReady, corev1.ConditionTrue, "KubeletReady"),
		},
		Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: k.Network.NodeIP(k.machine.Name)},
			{Type: corev1.NodeHostName, Address: k.machine.Name},
		},
		DaemonEndpoints: corev1.NodeDaemonEndpoints{KubeletEndpoint: corev1.DaemonEndpoint{Port: serverPort}},
		NodeInfo: corev1.NodeSystemInfo{
			BootID:          k.bootID,
			KubeletVersion:  k.machine.Version,
			OSImage:         "Lab Linux " + k.machine.Version,
			OperatingSystem: "linux",
			Architecture:    "amd64",
		},
	}
}

func isNodeReady(node *corev1.Node) bool {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition.Status == corev1.ConditionTrue
		}
	}
	return false
}
