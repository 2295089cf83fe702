package kube

import (
	"crypto/sha256"
	"encoding/hex"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The keys of the annotations and taints that Decant sets during an upgrade. docs/design/safety.md lists them too.
const (
	upgradeAnnotation      = "decant/upgrade"      // the id of the upgrade that has locked the object
	runAnnotation          = "decant/run"          // distinguishes the runs that have the same upgrade id
	clusterAnnotation      = "decant/cluster"      // on a lock: the cluster's namespace/name
	systemAnnotation       = "decant/system"       // on a lock: the cluster's broker system
	clusterIDAnnotation    = "decant/cluster-id"   // on a lock: the cluster's own id
	stageAnnotation        = "decant/stage"        // on a node: its Stage
	bootIDAnnotation       = "decant/boot"         // on a node: its boot id when its removal or reboot was requested
	cordonedAnnotation     = "decant/cordoned"     // on a node: Decant cordoned it, and may uncordon it
	surgeAnnotation        = "decant/surge"        // on a StatefulSet: a SurgeRecord
	fenceAnnotation        = "decant/spared"       // on a PVC or a StatefulSet: set briefly to change its resource version
	rebuildAnnotation      = "decant/rebuild"      // on a PVC that is deleted with replicas on it: the upgrade's id
	evictionAnnotation     = "decant/eviction"     // on an Eviction: Decant requested it
	protectionAnnotation   = "decant/shield"       // on a node: the record of its scale-down protection
	separationKeyPrefix    = "decant/apart-"       // starts a separation's taint key, and its annotation on the lock
	wipeTaintKey           = "decant/wiping"       // a taint: the node's members have stopped, and will lose their PVCs
	undoLogPartsAnnotation = "decant/ledger-parts" // on a lock: the ConfigMaps with the rest of a large undo log
	avoidTaintPrefix       = "decant/avoid-"       // starts the key of a PreferNoSchedule taint
)

// Owner is the upgrade on whose behalf a change is made.
type Owner struct {
	Upgrade string `json:"upgrade"`
	// Run identifies one run of the upgrade. It is unique even across Temporal servers.
	Run string `json:"run"`
}

func ownerOf(object metav1.Object) (Owner, bool) {
	annotations := object.GetAnnotations()
	return Owner{Upgrade: annotations[upgradeAnnotation], Run: annotations[runAnnotation]}, annotations[upgradeAnnotation] != ""
}

// OtherLockHolder returns the id of the upgrade that has locked the object, and whether that holder differs from o.
func (o Owner) OtherLockHolder(object metav1.Object) (string, bool) {
	holder, locked := ownerOf(object)
	return holder.Upgrade, locked && holder != o
}

// HasLocked reports whether the object's annotations name this owner.
func (o Owner) HasLocked(object metav1.Object) bool {
	holder, locked := ownerOf(object)
	return locked && holder == o
}

// Annotate sets the annotations that lock an object for the owner.
func (o Owner) Annotate(meta *metav1.ObjectMeta) {
	metav1.SetMetaDataAnnotation(meta, upgradeAnnotation, o.Upgrade)
	metav1.SetMetaDataAnnotation(meta, runAnnotation, o.Run)
}

// RemoveOwnerAnnotations undoes Owner.Annotate.
func RemoveOwnerAnnotations(meta *metav1.ObjectMeta) {
	delete(meta.Annotations, upgradeAnnotation)
	delete(meta.Annotations, runAnnotation)
}

// Digest returns a short hash, for use in a name or a key.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:6])
}
