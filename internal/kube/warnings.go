package kube

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/decant/decant/internal/inventory"
)

// Warnings are what Kubernetes says is in the way of a pod or a node.
type Warnings struct {
	Quotes []string
	// Uncreated is true if the pod's controller is failing to create it.
	Uncreated bool
}

// WarningsAbout quotes the finalizers and the newest Warning Events of a pod, of its unbound PVCs and, while
// the pod does not exist, of its controller. Without a namespace the name is a node's. What Decant may not read is left out.
func (c *Client) WarningsAbout(ctx context.Context, namespace, name string) (Warnings, error) {
	var warnings Warnings
	if namespace == "" {
		return warnings, c.quoteEvent(ctx, &warnings, metav1.NamespaceDefault, name, func(event corev1.Event) bool { return event.Source.Component != "decant" })
	}
	// Decant may list pods and PVCs everywhere, and get them only in some namespaces.
	named := func(name string) metav1.ListOptions {
		return metav1.ListOptions{FieldSelector: "metadata.name=" + name}
	}
	pods, err := listAll[corev1.Pod](ctx, c.api.CoreV1().Pods(namespace).List, named(name))
	if err != nil {
		return warnings, err
	}
	if len(pods) == 0 {
		controller := name[:max(0, strings.LastIndex(name, "-"))]
		err := c.quoteEvent(ctx, &warnings, namespace, controller, func(event corev1.Event) bool {
			return event.Reason == "FailedCreate" && strings.Contains(event.Message, name)
		})
		warnings.Uncreated = len(warnings.Quotes) > 0
		return warnings, err
	}
	pod := &pods[0]
	if pod.DeletionTimestamp != nil && len(pod.Finalizers) > 0 {
		warnings.Quotes = append(warnings.Quotes, "the pod has the finalizers "+strings.Join(pod.Finalizers, ", "))
	}
	err = c.quoteEvent(ctx, &warnings, namespace, name, func(event corev1.Event) bool { return event.InvolvedObject.UID == pod.UID })
	for _, claimName := range inventory.PVCNames(pod) {
		claims, _ := listAll[corev1.PersistentVolumeClaim](ctx, c.api.CoreV1().PersistentVolumeClaims(namespace).List, named(claimName))
		if len(claims) > 0 && claims[0].Status.Phase == corev1.ClaimPending {
			err = cmp.Or(err, c.quoteEvent(ctx, &warnings, namespace, claimName, func(event corev1.Event) bool { return event.InvolvedObject.UID == claims[0].UID }))
		}
	}
	return warnings, err
}

func (c *Client) quoteEvent(ctx context.Context, warnings *Warnings, namespace, name string, matters func(corev1.Event) bool) error {
	selector := fields.Set{"involvedObject.name": name, "type": corev1.EventTypeWarning}
	events, err := listAll[corev1.Event](ctx, c.api.CoreV1().Events(namespace).List, metav1.ListOptions{FieldSelector: selector.String()})
	if apierrors.IsForbidden(err) {
		return nil
	}
	if events = slices.DeleteFunc(events, func(event corev1.Event) bool { return !matters(event) }); len(events) > 0 {
		newest := slices.MaxFunc(events, func(a, b corev1.Event) int { return lastSeen(a).Compare(lastSeen(b)) })
		warnings.Quotes = append(warnings.Quotes, fmt.Sprintf("%s %s: %s: %.700s", newest.InvolvedObject.Kind, name, newest.Reason, newest.Message))
	}
	return err
}

func lastSeen(event corev1.Event) time.Time {
	if event.Series != nil {
		return event.Series.LastObservedTime.Time
	}
	return cmp.Or(event.LastTimestamp.Time, event.EventTime.Time)
}
