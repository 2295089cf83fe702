package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/telemetry"
)

const (
	eventSenders = 4
	// eventQueueSize is large enough for all the Events from upgrading a thousand nodes that have no brokers.
	eventQueueSize   = 8192
	maxEventAttempts = 3
	eventRetryDelay  = time.Second
	eventTimeout     = 10 * time.Second
	// eventFlushTimeout limits how long unsent Events can delay a worker's shutdown.
	eventFlushTimeout = 3 * time.Second
)

// NodeEvents records Events on Nodes in the background, so that an Event can neither delay nor fail a step.
//
// It does not use client-go's recorder, which drops a node's Events after the 25th and merges Events with the same
// reason. That recorder also puts a timestamp in each Event's name, which would make a retried step record a duplicate.
type NodeEvents struct {
	api    clientset.Creator[*corev1.Event]
	logger *slog.Logger
	queue  chan telemetry.Event
	// dropped counts the Events that were dropped since the last Event that was recorded.
	dropped atomic.Int64
	closing chan struct{}
	stop    func()
	senders sync.WaitGroup
}

// NodeEvents starts a recorder, which logs to the klog logger in ctx. The recorder has its own clientset, so that
// Events do not count against the rate limit of the upgrade's requests.
func (c *Client) NodeEvents(ctx context.Context) (*NodeEvents, error) {
	api, err := clientset.New(c.config)
	if err != nil {
		return nil, err
	}
	return newNodeEvents(api.CoreV1().Events(metav1.NamespaceDefault), slog.New(logr.ToSlogHandler(klog.FromContext(ctx)))), nil
}

func newNodeEvents(api clientset.Creator[*corev1.Event], logger *slog.Logger) *NodeEvents {
	ctx, stop := context.WithCancel(context.Background())
	n := &NodeEvents{api: api, logger: logger, queue: make(chan telemetry.Event, eventQueueSize), closing: make(chan struct{}), stop: stop}
	for range eventSenders {
		n.senders.Go(func() { n.sendUntilClosed(ctx) })
	}
	return n
}

// Record queues an Event. It never blocks, and drops the Event if the queue is full.
func (n *NodeEvents) Record(event telemetry.Event) {
	select {
	case n.queue <- event:
	default:
		n.drop(event, "the queue is full")
	}
}

// Close sends the queued Events for up to eventFlushTimeout, and then stops the recorder.
func (n *NodeEvents) Close() {
	close(n.closing)
	defer time.AfterFunc(eventFlushTimeout, n.stop).Stop()
	n.senders.Wait()
	n.stop()
}

func (n *NodeEvents) sendUntilClosed(ctx context.Context) {
	for ctx.Err() == nil {
		select {
		case event := <-n.queue:
			n.send(ctx, event)
		case <-n.closing:
			if len(n.queue) == 0 {
				return
			}
		}
	}
}

func (n *NodeEvents) send(ctx context.Context, event telemetry.Event) {
	for attempt := 1; ; attempt++ {
		err := n.create(ctx, event)
		if err == nil || apierrors.IsAlreadyExists(err) {
			if lost := n.dropped.Swap(0); lost > 0 {
				n.logger.Info("Kubernetes Events are being recorded again.", "lost", lost)
			}
			return
		}
		if attempt == maxEventAttempts || ctx.Err() != nil || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			n.drop(event, err.Error())
			return
		}
		select {
		case <-time.After(eventRetryDelay):
		case <-ctx.Done():
		}
	}
}

func (n *NodeEvents) drop(event telemetry.Event, reason string) {
	if n.dropped.Add(1) == 1 {
		n.logger.Warn("Cannot record Kubernetes Events, so they are dropped until this is fixed. Upgrades continue.",
			"upgrade", event.Upgrade, "node", event.Node, "why", reason)
	}
}

func (n *NodeEvents) create(ctx context.Context, event telemetry.Event) error {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	const maxNodeNameLength = 200 // an Event's name has the same limit as a node's, and needs room for a suffix
	node := event.Node
	if len(node) > maxNodeNameLength {
		node = Digest(node)
	}
	at := metav1.NewTime(event.At)
	object := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: node + ".decant-" + event.ID},
		// Like the kubelet, use the node's name as the involved object's UID. kubectl describe matches that UID, so a
		// node that registers again keeps its Events.
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Node", Name: event.Node, UID: types.UID(event.Node)},
		Type:           corev1.EventTypeNormal, Reason: event.Reason, Message: event.Message,
		Source: corev1.EventSource{Component: "decant"}, Count: 1, FirstTimestamp: at, LastTimestamp: at,
	}
	if event.Warning {
		object.Type = corev1.EventTypeWarning
	}
	if event.TraceID != "" {
		object.Annotations = map[string]string{"decant/trace-id": event.TraceID}
	}
	_, err := n.api.Create(ctx, object, metav1.CreateOptions{})
	return err
}

// RecordWarning records a Warning Event about an object. The Event's name is a hash of the object and the message, so
// several workers that report the same warning create only one Event.
func (c *Client) RecordWarning(ctx context.Context, about corev1.ObjectReference, reason, message string, now time.Time) error {
	_, err := c.api.CoreV1().Events(about.Namespace).Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{Namespace: about.Namespace, Name: "decant." + Digest(string(about.UID)+about.Name+message)},
		InvolvedObject: about, Type: corev1.EventTypeWarning, Reason: reason, Message: message,
		Source: corev1.EventSource{Component: "decant"}, Count: 1, FirstTimestamp: metav1.NewTime(now), LastTimestamp: metav1.NewTime(now),
	}, metav1.CreateOptions{})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Warnings are the problems that Kubernetes reports about a pod or a node.
type Warnings struct {
	// Quotes are the problems in Kubernetes' own words, each with the object that it is about.
	Quotes []string
	// CreationFailing is true if the pod's controller is failing to create the pod.
	CreationFailing bool
}

// WarningsAbout returns what Kubernetes reports about a pod, or about a node if namespace is empty. It quotes the
// object's newest Warning Event. For a pod, it also quotes the finalizers that delay the pod's deletion, and the newest
// Warning Event of each unbound PVC. If the pod does not exist, it quotes the FailedCreate Event of the pod's
// controller. Anything that Decant has no permission to read is left out.
func (c *Client) WarningsAbout(ctx context.Context, namespace, name string) (Warnings, error) {
	var warnings Warnings
	if namespace == "" {
		isNotFromDecant := func(event corev1.Event) bool { return event.Source.Component != "decant" }
		return warnings, c.quoteNewestEvent(ctx, &warnings, metav1.NamespaceDefault, name, isNotFromDecant)
	}
	// Use List, not Get: Decant has the list permission on pods and PVCs everywhere, but the get permission only in
	// some namespaces.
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
