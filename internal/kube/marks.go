package kube

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/util/retry"
)

// The marks that Decant leaves on objects while it works. docs/safety.md lists them for people.
const (
	markUpgrade    = "decant/upgrade"     // the id of the upgrade that holds the object
	markRun        = "decant/run"         // tells apart upgrades of the same id
	markCluster    = "decant/cluster"     // on a lock: which cluster it is for
	markSystem     = "decant/system"      // on a lock: its kind
	markClusterID  = "decant/cluster-id"  // on a lock: its own id
	markStage      = "decant/stage"       // on a node: how far the upgrade has come with it
	markBoot       = "decant/boot"        // on a node that was given up: its boot id at the time
	markCordoned   = "decant/cordoned"    // the node was schedulable before Decant cordoned it
	markSurge      = "decant/surge"       // on a StatefulSet: its replicas before and with the surge
	markRevived    = "decant/revived"     // the pod was given a toleration for the cordon
	markSpared     = "decant/spared"      // on a claim or a StatefulSet, for a moment
	markRebuild    = "decant/rebuild"     // on a claim that is being deleted with replicas on it: by which upgrade
	markEviction   = "decant/eviction"    // on the requests to evict that Decant itself makes
	markShield     = "decant/shield"      // on a node: who keeps the autoscalers from it, and its annotations before
	markPaused     = "decant/paused"      // on a Redpanda resource: who has paused its operator, and its annotations before
	markLeftPaused = "decant/left-paused" // on a Redpanda resource: why it was not safe to end the pause
	markPauses     = "decant/pauses"      // on a lock: the Redpanda resources to restore
	markClosing    = "decant/closing"     // on a lock: its release has begun
	markAvoid      = "decant/avoid-"      // the start of a taint's key
)

// Owner is the upgrade on whose behalf a change is made.
type Owner struct {
	Upgrade string `json:"upgrade"`
	// Run is unique even between Temporal servers.
	Run string `json:"run"`
}

func ownerOf(object metav1.Object) (Owner, bool) {
	annotations := object.GetAnnotations()
	return Owner{Upgrade: annotations[markUpgrade], Run: annotations[markRun]}, annotations[markUpgrade] != ""
}

// Rival returns the id of the upgrade that holds the object, if that is another one.
func (o Owner) Rival(object metav1.Object) (string, bool) {
	holder, held := ownerOf(object)
	return holder.Upgrade, held && holder != o
}

// Holds reports whether the object bears this upgrade's mark.
func (o Owner) Holds(object metav1.Object) bool {
	holder, held := ownerOf(object)
	return held && holder == o
}

func (o Owner) stamp(meta *metav1.ObjectMeta) {
	metav1.SetMetaDataAnnotation(meta, markUpgrade, o.Upgrade)
	metav1.SetMetaDataAnnotation(meta, markRun, o.Run)
}

func unstamp(meta *metav1.ObjectMeta) {
	delete(meta.Annotations, markUpgrade)
	delete(meta.Annotations, markRun)
}

// HeldError says that another upgrade holds a node or a cluster.
type HeldError struct{ Subject, Holder string }

func (e *HeldError) Error() string { return e.Subject + " is held by upgrade " + e.Holder }

// InterferenceError says that somebody changed what Decant relies on.
type InterferenceError struct{ Subject, Change, Fix string }

func (e *InterferenceError) Error() string { return e.Subject + ": " + e.Change }

func lockLost(subject string) error {
	return &InterferenceError{subject, "this upgrade no longer holds its lock", "Somebody removed Decant's marks. Put them back, or terminate the workflow and run `decant cleanup`."}
}

func digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}

type object interface {
	metav1.Object
	runtime.Object
}

type editable[T any] interface {
	Get(ctx context.Context, name string, options metav1.GetOptions) (T, error)
	Patch(ctx context.Context, name string, kind types.PatchType, patch []byte, options metav1.PatchOptions, subresources ...string) (T, error)
}

// edit reads an object, lets change alter it, and writes the difference back unless the
// object has changed meanwhile. A patch keeps the fields that this client does not know.
func edit[T object](ctx context.Context, objects editable[T], name string, change func(T) error) error {
	return retry.RetryOnConflict(retry.DefaultRetry, func() error {
		before, err := objects.Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return err
		}
		return write(ctx, objects, before, change)
	})
}

// editListed is edit for an object that has just been listed, which saves reading it again.
func editListed[T object](ctx context.Context, objects editable[T], listed T, change func(T) error) error {
	if err := write(ctx, objects, listed, change); !apierrors.IsConflict(err) {
		return err
	}
	return edit(ctx, objects, listed.GetName(), change)
}

func write[T object](ctx context.Context, objects editable[T], before T, change func(T) error) error {
	after := before.DeepCopyObject().(T)
	if err := change(after); err != nil || equality.Semantic.DeepEqual(before, after) {
		return err
	}
	before.SetResourceVersion("") // which puts the version into the patch, as its precondition
	patch, err := difference(before, after)
	if err != nil {
		return fmt.Errorf("building a patch for %s: %w", before.GetName(), err)
	}
	_, err = objects.Patch(ctx, before.GetName(), types.StrategicMergePatchType, patch, metav1.PatchOptions{FieldManager: "decant"})
	return err
}

func difference(before, after any) ([]byte, error) {
	from, err := json.Marshal(before)
	if err != nil {
		return nil, err
	}
	to, err := json.Marshal(after)
	if err != nil {
		return nil, err
	}
	return strategicpatch.CreateTwoWayMergePatch(from, to, after)
}
