package kube

import (
	"cmp"
	"context"
	"fmt"
	"k8s.io/apimachinery/pkg/types"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/decant/decant/internal/inventory"
)

// Warnings are the problems that Kubernetes reports about a pod or a node.
type Warnings struct {
	// Quotes are the problems in Kubernetes' own words, each with the object that it is about.
	Quotes []string
	// CreationFailing is true if the pod's controller is failing to create the pod.
	CreationFailing bool
}

// WarningsAbout quotes a pod's finalizers, and the newest Warning Event of the pod and of each of its unbound PVCs. If
// the pod does not exist, it quotes the Event of the pod's controller. With an empty namespace, name is a node.
// Anything that Decant has no permission to read is left out.
func (c *Client) WarningsAbout(ctx context.Context, namespace, name string) (Warnings, error) {
	var warnings Warnings
	if namespace == "" {
		isNotDecants := func(event corev1.Event) bool { return event.Source.Component != "decant" }
		return warnings, c.quoteNewestEvent(ctx, &warnings, metav1.NamespaceDefault, name, isNotDecants)
	}
	// Use List, not Get: Decant may list pods and PVCs everywhere, but may get them only in some namespaces.
	named := func(name string) metav1.ListOptions {
		return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	}
	pods, err := listAll[corev1.Pod](ctx, c.api.CoreV1().Pods(namespace).List, named(name))
	if err != nil {
		return warnings, err
	}
	if len(pods) == 0 {
		controller := name[:max(0, strings.LastIndex(name, "-"))]
		err := c.quoteNewestEvent(ctx, &warnings, namespace, controller, func(event corev1.Event) bool {
			return event.Reason == "FailedCreate" && strings.Contains(event.Message, name)
		})
		warnings.CreationFailing = len(warnings.Quotes) > 0
		return warnings, err
	}
	pod := &pods[0]
	if pod.DeletionTimestamp != nil && len(pod.Finalizers) > 0 {
		warnings.Quotes = append(warnings.Quotes, "the pod has the finalizers "+strings.Join(pod.Finalizers, ", "))
	}
	err = c.quoteNewestEvent(ctx, &warnings, namespace, name, isAbout(pod.UID))
	for _, pvcName := range inventory.PVCNames(pod) {
		pvcs, _ := listAll[corev1.PersistentVolumeClaim](ctx, c.api.CoreV1().PersistentVolumeClaims(namespace).List, named(pvcName))
		if len(pvcs) > 0 && pvcs[0].Status.Phase == corev1.ClaimPending {
			err = cmp.Or(err, c.quoteNewestEvent(ctx, &warnings, namespace, pvcName, isAbout(pvcs[0].UID)))
		}
	}
	return warnings, err
}

func (c *Client) quoteNewestEvent(ctx context.Context, warnings *Warnings, namespace, name string, isRelevant func(corev1.Event) bool) error {
	selector := fields.Set{"involvedObject.name": name, "type": corev1.EventTypeWarning}
	events, err := listAll[corev1.Event](ctx, c.api.CoreV1().Events(namespace).List, metav1.ListOptions{FieldSelector: selector.String()})
	if apierrors.IsForbidden(err) {
		return nil
	}
	events = slices.DeleteFunc(events, func(event corev1.Event) bool { return !isRelevant(event) })
	if len(events) > 0 {
		newest := slices.MaxFunc(events, func(a, b corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
		warnings.Quotes = append(warnings.Quotes, fmt.Sprintf("%s %s: %s: %.700s", newest.InvolvedObject.Kind, name, newest.Reason, newest.Message))
	}
	return err
}

func isAbout(uid types.UID) func(corev1.Event) bool {
	return func(event corev1.Event) bool { return event.InvolvedObject.UID == uid }
}

func lastSeen(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
}
