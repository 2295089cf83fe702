package kube

import (
	"crypto/sha256"
	"encoding/hex"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/model"
)

// The marks that Decant leaves on objects while it works. docs/design/safety.md lists them for people.
const (
	markUpgrade     = "decant/upgrade"                // the id of the upgrade that holds the object
	markRun         = "decant/run"                    // tells apart upgrades of the same id
	markCluster     = "decant/cluster"                // on a lock: which cluster it is for
	markSystem      = "decant/system"                 // on a lock: its kind
	markClusterID   = "decant/cluster-id"             // on a lock: its own id
	markStage       = "decant/stage"                  // on a node: how far the upgrade has come with it
	markBoot        = "decant/boot"                   // on a node that was given up: its boot id at the time
	markCordoned    = "decant/cordoned"               // the node was schedulable before Decant cordoned it
	markSurge       = "decant/surge"                  // on a StatefulSet: its replicas before and with the surge
	markRevived     = model.ToleratesCordonAnnotation // the pod was given a toleration for the cordon
	markSpared      = "decant/spared"                 // on a claim, a StatefulSet or a node, for a moment
	markRebuild     = "decant/rebuild"                // on a claim that is being deleted with replicas on it: by which upgrade
	markEviction    = "decant/eviction"               // on the requests to evict that Decant itself makes
	markShield      = "decant/shield"                 // on a node: who protects it from scale-down, and its annotations before
	markApart       = "decant/apart-"                 // the start of a taint's key, and on a lock of the annotation that describes it
	markWiping      = "decant/wiping"                 // a taint: the members of the node have stopped, and their PVCs are to be deleted
	markLedgerParts = "decant/ledger-parts"           // on a lock: the ConfigMaps that hold the rest of a large ledger
	markAvoid       = "decant/avoid-"                 // the start of a taint's key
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

// OtherLockHolder returns the id of the upgrade that holds the object, if that is another one.
func (o Owner) OtherLockHolder(object metav1.Object) (string, bool) {
	holder, held := ownerOf(object)
	return holder.Upgrade, held && holder != o
}

// HasLocked reports whether the object bears this upgrade's mark.
func (o Owner) HasLocked(object metav1.Object) bool {
	holder, held := ownerOf(object)
	return held && holder == o
}

// Annotate annotates an object as held by the owner.
func (o Owner) Annotate(meta *metav1.ObjectMeta) {
	metav1.SetMetaDataAnnotation(meta, markUpgrade, o.Upgrade)
	metav1.SetMetaDataAnnotation(meta, markRun, o.Run)
}

// RemoveOwnerAnnotations removes the annotations that name an owner.
func RemoveOwnerAnnotations(meta *metav1.ObjectMeta) {
	delete(meta.Annotations, markUpgrade)
	delete(meta.Annotations, markRun)
}

// Digest is a short hash, for use in a name or a key.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}
