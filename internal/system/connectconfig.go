package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// Kubernetes is what an adapter may ask of Kubernetes.
type Kubernetes interface {
	Pods(ctx context.Context, namespace string) ([]corev1.Pod, error)
	Dial(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error)
	Secret(ctx context.Context, namespace, name string) (map[string][]byte, error)
	ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error)
	StatefulSet(ctx context.Context, namespace, name string) (*appsv1.StatefulSet, error)
	Strimzi
}

// Strimzi is what an adapter may ask about a cluster that Strimzi runs.
type Strimzi interface {
	Kafkas(ctx context.Context, namespace string) ([]inventory.Kafka, error)
	KafkaUser(ctx context.Context, namespace, name string) (inventory.KafkaUser, error)
}

// ConnectConfig is where a cluster runs, and how to get in.
type ConnectConfig struct {
	Ref      model.ClusterRef
	Settings Settings
	Kube     Kubernetes
	// IsBroker tells the cluster's broker pods from the rest of the namespace.
	IsBroker func(*corev1.Pod) bool
}

// IsRunning reports whether a pod may be asked anything.
func IsRunning(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != ""
}

// BrokerPods lists the cluster's broker pods as they are now, the Ready ones first.
func (c ConnectConfig) BrokerPods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := c.Kube.Pods(ctx, c.Ref.Namespace)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !c.IsBroker(&pod) })
	// One on a dead node still looks as if it ran, and asking it first would cost a timeout each time.
	ready := slices.DeleteFunc(slices.Clone(pods), func(pod corev1.Pod) bool { return !inventory.PodReady(&pod) })
	pods = append(ready, slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return inventory.PodReady(&pod) })...)
	if err == nil && len(pods) == 0 {
		err = errors.New("it has no broker pod")
	}
	return pods, err
}

// PodAt returns the pod that has the address, or nil.
func PodAt(pods []corev1.Pod, host string) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return inventory.HasAddress(&pod, host) }); i >= 0 {
		return &pods[i]
	}
	return nil
}

// ForeignAddressError refuses an address that a broker has handed out.
type ForeignAddressError struct{ Host string }

func (e *ForeignAddressError) Error() string {
	return e.Host + " is the address of none of the cluster's pods"
}

// Dial connects to the broker pod that has the address. It reaches nothing else,
// so credentials cannot be lured away by an address that a broker hands out.
func (c ConnectConfig) Dial(ctx context.Context, host string, port int) (net.Conn, error) {
	pods, err := c.BrokerPods(ctx)
	if err != nil {
		return nil, err
	}
	pod := PodAt(pods, host)
	if pod == nil {
		return nil, &ForeignAddressError{Host: host}
	}
	return c.Kube.Dial(ctx, pod, port)
}

// CheckID refuses an answer that is not from the pinned cluster.
func (c ConnectConfig) CheckID(id string) error {
	switch {
	case id == "":
		return errors.New("the broker gave no cluster id")
	case c.Ref.ID != "" && id != c.Ref.ID:
		return fmt.Errorf("the broker belongs to cluster %s, not to %s", id, c.Ref.ID)
	}
	return nil
}

// DNSName is a pod's name under its headless service, which certificates are issued for.
func DNSName(pod *corev1.Pod) string {
	if pod.Spec.Subdomain == "" {
		return pod.Name
	}
	return fmt.Sprintf("%s.%s.%s.svc.cluster.local", cmp.Or(pod.Spec.Hostname, pod.Name), pod.Spec.Subdomain, pod.Namespace)
}
