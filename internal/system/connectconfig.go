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
	"k8s.io/client-go/dynamic"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/model"
)

// Kubernetes is the part of the Kubernetes API that a system's adapter may use.
type Kubernetes interface {
	Pods(ctx context.Context, namespace string) ([]corev1.Pod, error)
	Dial(ctx context.Context, pod *corev1.Pod, port int) (net.Conn, error)
	Secret(ctx context.Context, namespace, name string) (map[string][]byte, error)
	ConfigMap(ctx context.Context, namespace, name string) (map[string]string, error)
	StatefulSet(ctx context.Context, namespace, name string) (*appsv1.StatefulSet, error)
	// Custom returns a client for custom resources, such as those of the operator that runs the cluster.
	Custom() dynamic.Interface
}

// ConnectConfig is what an adapter needs to connect to one cluster.
type ConnectConfig struct {
	Ref      model.ClusterRef
	Settings Settings
	Kube     Kubernetes
	// IsBroker reports whether a pod in the namespace is one of this cluster's brokers.
	IsBroker func(*corev1.Pod) bool
}

// IsRunning reports whether a pod runs and has an IP address, so that it can be dialled.
func IsRunning(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodRunning && pod.Status.PodIP != ""
}

// BrokerPods lists the cluster's current broker pods, with the Ready pods first. It fails if there are no broker pods.
func (c ConnectConfig) BrokerPods(ctx context.Context) ([]corev1.Pod, error) {
	pods, err := c.Kube.Pods(ctx, c.Ref.Namespace)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !c.IsBroker(&pod) })
	// A pod on a dead node still has the phase Running, and trying it first would cost a timeout on every call.
	slices.SortStableFunc(pods, func(a, b corev1.Pod) int { return lists.FalseFirst(!inventory.PodReady(&a), !inventory.PodReady(&b)) })
	if err == nil && len(pods) == 0 {
		err = errors.New("the cluster has no broker pod")
	}
	return pods, err
}

// PodAt returns the pod whose DNS name or IP address is host, or nil.
func PodAt(pods []corev1.Pod, host string) *corev1.Pod {
	if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return inventory.HasAddress(&pod, host) }); i >= 0 {
		return &pods[i]
	}
	return nil
}

// PodNameAt returns the name of the pod whose DNS name or IP address is host, or "".
func PodNameAt(pods []corev1.Pod, host string) string {
	pod, _ := lists.Find(pods, func(pod corev1.Pod) bool { return inventory.HasAddress(&pod, host) })
	return pod.Name
}

// ForeignAddressError means that a broker advertised an address that belongs to none of the cluster's pods.
type ForeignAddressError struct{ Host string }

func (e *ForeignAddressError) Error() string {
	return e.Host + " is not the address of any of the cluster's pods"
}

// Dial connects to the broker pod whose DNS name or IP address is host. It refuses any other host, so that a broker
// cannot make Decant send credentials elsewhere by advertising a foreign address.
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

// CheckClusterID checks the cluster id in a member's answer. It fails if the id is empty, or differs from the id that
// the upgrade has recorded.
func (c ConnectConfig) CheckClusterID(id string) error {
	switch {
	case id == "":
		return errors.New("the broker gave no cluster id")
	case c.Ref.ID != "" && id != c.Ref.ID:
		return fmt.Errorf("the broker belongs to cluster %s, not to %s", id, c.Ref.ID)
	}
	return nil
}

// DNSName returns a pod's name under its headless Service, which is the name that certificates are issued for.
func DNSName(pod *corev1.Pod) string {
	if pod.Spec.Subdomain == "" {
		return pod.Name
	}
	return fmt.Sprintf("%s.%s.%s.svc.cluster.local", cmp.Or(pod.Spec.Hostname, pod.Name), pod.Spec.Subdomain, pod.Namespace)
}
