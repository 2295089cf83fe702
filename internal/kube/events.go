package kube

import (
	"cmp"
	"context"
	"fmt"
	"github.com/go-logr/logr"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube/clientset"
	"github.com/decant/decant/internal/telemetry"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	eventSenders = 4
	// eventQueue holds the whole story of a thousand plain nodes.
	eventQueue   = 8192
	eventTries   = 3
	eventPause   = time.Second
	eventTimeout = 10 * time.Second
	// eventFlush is the most that Events add to the end of a worker.
	eventFlush = 3 * time.Second
)

// NodeEvents records Events on Nodes in the background, so that none can delay or fail a step.
//
// client-go's recorder would drop a node's Events after the 25th, merge those of one reason, and name each by the clock.
type NodeEvents struct {
	api    clientset.Creator[*corev1.Event]
	logger *slog.Logger
	queue  chan telemetry.Event
	// lost counts the Events since the last that was recorded.
	lost    atomic.Int64
	closing chan struct{}
	stop    func()
	sending sync.WaitGroup
}

// NodeEvents starts to record. It has a client of its own, so that Events take nothing from the steps' rate of requests.
// It logs where the rest of client-go does.
func (c *Client) NodeEvents(ctx context.Context) (*NodeEvents, error) {
	api, err := clientset.New(c.config)
	if err != nil {
		return nil, err
	}
	return newNodeEvents(api.CoreV1().Events(metav1.NamespaceDefault), slog.New(logr.ToSlogHandler(klog.FromContext(ctx)))), nil
}

func newNodeEvents(api clientset.Creator[*corev1.Event], logger *slog.Logger) *NodeEvents {
	ctx, stop := context.WithCancel(context.Background())
	n := &NodeEvents{api: api, logger: logger, queue: make(chan telemetry.Event, eventQueue), closing: make(chan struct{}), stop: stop}
	for range eventSenders {
		n.sending.Go(func() { n.keepSending(ctx) })
	}
	return n
}

// Record never waits.
func (n *NodeEvents) Record(event telemetry.Event) {
	select {
	case n.queue <- event:
	default:
		n.lose(event, "too many wait to be sent")
	}
}

// Close sends what it can in a moment.
func (n *NodeEvents) Close() {
	close(n.closing)
	defer time.AfterFunc(eventFlush, n.stop).Stop()
	n.sending.Wait()
	n.stop()
}

func (n *NodeEvents) keepSending(ctx context.Context) {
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
	for try := 1; ; try++ {
		err := n.create(ctx, event)
		if err == nil || apierrors.IsAlreadyExists(err) {
			if lost := n.lost.Swap(0); lost > 0 {
				n.logger.Info("Events are recorded again.", "lost", lost)
			}
			return
		}
		if try == eventTries || ctx.Err() != nil || apierrors.IsForbidden(err) || apierrors.IsInvalid(err) {
			n.lose(event, err.Error())
			return
		}
		select {
		case <-time.After(eventPause):
		case <-ctx.Done():
		}
	}
}

func (n *NodeEvents) lose(event telemetry.Event, why string) {
	if n.lost.Add(1) == 1 {
		n.logger.Warn("Events are lost until this is mended. Upgrades go on.", "upgrade", event.Upgrade, "node", event.Node, "why", why)
	}
}

func (n *NodeEvents) create(ctx context.Context, event telemetry.Event) error {
	ctx, cancel := context.WithTimeout(ctx, eventTimeout)
	defer cancel()
	const longestNode = 200 // the name of an Event may be no longer than a node's
	node := event.Node
	if len(node) > longestNode {
		node = Digest(node)
	}
	at := metav1.NewTime(event.At)
	object := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: node + ".decant-" + event.ID},
		// kubectl looks for the name in the place of the UID, where kubelets put it. So a machine that comes back keeps its story.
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

// RecordWarning records a warning Event about an object. The name follows from the message, so that all the workers make one between them.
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

// Warnings are what Kubernetes says is in the way of a pod or a node.
type Warnings struct {
	Quotes []string
	// CreationFailing is true if the pod's controller is failing to create it.
	CreationFailing bool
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
		warnings.CreationFailing = len(warnings.Quotes) > 0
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
