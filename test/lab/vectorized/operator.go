// Package vectorized fakes the Redpanda operator's controller for the Cluster resource of redpanda.vectorized.io. It is
// based on the source of operator 26.2.1.
package vectorized

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/decant/decant/test/lab/crd"
	"github.com/decant/decant/test/lab/redpanda"
	"github.com/decant/decant/test/lab/redpanda/model"
	"github.com/decant/decant/test/lab/statefulset"
)

const (
	// ManagedAnnotation, set to "false" on a Cluster, pauses its reconciliation. Before July 2025 the key was
	// redpanda.vectorized.io/managed.
	ManagedAnnotation = "cluster.redpanda.com/managed"
	// nodeIDKey is the annotation and the label in which the operator records a pod's broker id.
	nodeIDKey = "operator.redpanda.com/node-id"

	reconcileInterval = 300 * time.Millisecond
)

// Kind is the Cluster resource, which has no scale subresource.
var Kind = crd.Kind{Group: "redpanda.vectorized.io", Version: "v1alpha1", Name: "Cluster", Plural: "clusters"}

type cluster struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		Image, Version string
		Replicas       int32
		NodeSelector   map[string]string
		Resources      corev1.ResourceRequirements
		Storage        struct{ Capacity string }
	}
	Status status
}

type status struct {
	ObservedGeneration int64 `json:"observedGeneration"`
	// CurrentReplicas is the replica count that the operator sets on the StatefulSet. During a scale-down it is higher
	// than the count in the spec.
	CurrentReplicas     int32 `json:"currentReplicas"`
	Replicas            int32 `json:"replicas"`
	ReadyReplicas       int32 `json:"readyReplicas"`
	DecommissioningNode *int  `json:"decommissioningNode"`
}

// Operator manages one Cluster, whose brokers run in the Simulator.
type Operator struct {
	Simulator    *redpanda.Simulator
	NodeSelector map[string]string
	Client       kubernetes.Interface
	Dynamic      dynamic.Interface
	Pods         corelisters.PodLister
	// CreateMissing creates the objects that do not exist yet.
	CreateMissing func(context.Context, []runtime.Object) error
	Log           *slog.Logger
}

func (o *Operator) clusterClient() dynamic.ResourceInterface {
	return Kind.Client(o.Dynamic, o.Simulator.Options().Namespace)
}

// Install creates the CRD, and a Cluster that has only internal listeners.
func (o *Operator) Install(ctx context.Context) error {
	if err := crd.Install(ctx, o.Dynamic, Kind); err != nil {
		return err
	}
	options := o.Simulator.Options()
	image, version, _ := strings.Cut(options.Image(), ":")
	size := crd.Fields{"cpu": "1", "memory": "2560Mi"}
	_, err := o.clusterClient().Create(ctx, Kind.New(options.Release, crd.Fields{
		"image": image, "version": version, "replicas": options.Brokers, "nodeSelector": o.NodeSelector,
		"resources": crd.Fields{"requests": size, "limits": size}, "storage": crd.Fields{"capacity": strconv.FormatInt(options.DiskBytes, 10)},
		"podDisruptionBudget": crd.Fields{"enabled": true, "maxUnavailable": 1},
		"configuration": crd.Fields{
			"rpcServer": crd.Fields{"port": model.RPCPort},
			"kafkaApi":  []crd.Fields{{"port": kafkaPort}},
			"adminApi":  []crd.Fields{{"port": redpanda.AdminPort}},
		},
	}), metav1.CreateOptions{})
	return err
}

// Run reconciles until ctx ends.
func (o *Operator) Run(ctx context.Context) {
	var lastLogged string
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		clusters, err := crd.List[cluster](ctx, o.clusterClient())
		for _, c := range clusters {
			if c.Annotations[ManagedAnnotation] != "false" {
				err = errors.Join(err, o.reconcile(ctx, c))
			}
		}
		if err != nil && ctx.Err() == nil && err.Error() != lastLogged {
			lastLogged = err.Error()
			o.Log.Warn("the reconciliation of a Redpanda Cluster failed", "error", err)
		}
	}, reconcileInterval)
}

func (o *Operator) reconcile(ctx context.Context, c cluster) error {
	before := c.Status
	stepErr := errors.Join(o.annotatePodsWithIDs(ctx, c), o.scale(ctx, &c))
	set, err := o.ensureStatefulSet(ctx, c)
	if err != nil {
		return errors.Join(stepErr, err)
	}
	c.Status.ObservedGeneration, c.Status.Replicas, c.Status.ReadyReplicas = c.Generation, c.Spec.Replicas, set.Status.ReadyReplicas
	if c.Status == before {
		return stepErr
	}
	pool := crd.Fields{"currentReplicas": c.Status.CurrentReplicas, "replicas": c.Status.Replicas, "readyReplicas": c.Status.ReadyReplicas}
	return errors.Join(stepErr, crd.Patch(ctx, o.clusterClient(), c.Name, crd.Fields{"status": struct {
		status
		NodePools crd.Fields `json:"nodePools"`
	}{c.Status, crd.Fields{nodePoolName: pool}}}, "status"))
}

func (o *Operator) ensureStatefulSet(ctx context.Context, c cluster) (*appsv1.StatefulSet, error) {
	sets := o.Client.AppsV1().StatefulSets(c.Namespace)
	set, err := sets.Get(ctx, c.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return new(appsv1.StatefulSet), o.CreateMissing(ctx, o.objects(c))
	}
	if err != nil || *set.Spec.Replicas == c.Status.CurrentReplicas {
		return set, err
	}
	return sets.Patch(ctx, c.Name, types.MergePatchType, fmt.Appendf(nil, `{"spec":{"replicas":%d}}`, c.Status.CurrentReplicas), metav1.PatchOptions{})
}

func (o *Operator) annotatePodsWithIDs(ctx context.Context, c cluster) (err error) {
	pods, _ := o.Pods.Pods(c.Namespace).List(labels.SelectorFromSet(labels.Set(c.selector()))) // listing a cache cannot fail
	for _, pod := range pods {
		if id, running := o.Simulator.BrokerID(pod.Name); running && pod.Annotations[nodeIDKey] != strconv.Itoa(id) {
			patch := fmt.Appendf(nil, `{"metadata":{"uid":%q,"annotations":{%[2]q:"%[3]d"},"labels":{%[2]q:"%[3]d"}}}`, pod.UID, nodeIDKey, id)
			_, patchErr := o.Client.CoreV1().Pods(c.Namespace).Patch(ctx, pod.Name, types.MergePatchType, patch, metav1.PatchOptions{})
			err = errors.Join(err, patchErr)
		}
	}
	return err
}

// scale takes one step towards the spec's replica count, and records the result in c.Status for the caller to apply. To
// scale down, it decommissions the broker with the highest ordinal. It deletes no PVC.
func (o *Operator) scale(ctx context.Context, c *cluster) error {
	status, members := &c.Status, o.Simulator.Members()
	indexOf := func(id int) int { return slices.IndexFunc(members, func(m redpanda.Member) bool { return m.ID == id }) }
	switch {
	case c.Spec.Replicas > status.CurrentReplicas:
		status.CurrentReplicas = c.Spec.Replicas
	case status.DecommissioningNode != nil:
		switch index, scaleDownCancelled := indexOf(*status.DecommissioningNode), c.Spec.Replicas == status.CurrentReplicas; {
		case index < 0:
			status.DecommissioningNode, status.CurrentReplicas = nil, status.CurrentReplicas-1
		case scaleDownCancelled && !members[index].Draining:
			status.DecommissioningNode = nil
		case scaleDownCancelled:
			return o.putBrokerAction(ctx, members[index], "recommission")
		case !members[index].Draining:
			return o.putBrokerAction(ctx, members[index], "decommission")
		}
	case c.Spec.Replicas < status.CurrentReplicas:
		// If something else has already removed the broker, the scale-down fails here forever, as it does in the real
		// operator.
		pod := statefulset.PodName(c.Name, int(status.CurrentReplicas)-1)
		id, running := o.Simulator.BrokerID(pod)
		if !running || indexOf(id) < 0 {
			return fmt.Errorf("cannot decommission the broker in pod %s, because it is not a member of the cluster", pod)
		}
		status.DecommissioningNode = &id
	}
	return nil
}

func (o *Operator) putBrokerAction(ctx context.Context, member redpanda.Member, action string) error {
	url := fmt.Sprintf("%s/v1/brokers/%d/%s", o.Simulator.AdminURL(member.Pod), member.ID, action)
	request, err := http.NewRequestWithContext(ctx, http.MethodPut, url, nil)
	if err != nil {
		return err
	}
	response, err := o.Simulator.Client().Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s broker %d: %s", action, member.ID, response.Status)
	}
	return nil
}
