package kube

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The keys of the annotations and taints that Decant sets during an upgrade. docs/design/safety.md lists them too.
const (
	upgradeAnnotation      = "decant/upgrade"      // the id of the upgrade that has locked the object
	runAnnotation          = "decant/run"          // distinguishes the runs that have the same upgrade id
	clusterAnnotation      = "decant/cluster"      // on a lock: the cluster's namespace/name
	systemAnnotation       = "decant/system"       // on a lock: the cluster's broker system, such as kafka
	clusterIDAnnotation    = "decant/cluster-id"   // on a lock: the id that the brokers report for the cluster
	stageAnnotation        = "decant/stage"        // on a node: its Stage
	bootIDAnnotation       = "decant/boot"         // on a node: its boot id when its removal or reboot was requested
	cordonedAnnotation     = "decant/cordoned"     // on a node: Decant cordoned it, and may uncordon it
	surgeAnnotation        = "decant/surge"        // on a StatefulSet: a SurgeRecord
	versionBumpAnnotation  = "decant/spared"       // on a PVC or a StatefulSet: set briefly to change its resource version
	rebuildAnnotation      = "decant/rebuild"      // on a PVC that a rebuild deletes: the upgrade's id
	evictionAnnotation     = "decant/eviction"     // on an Eviction: Decant requested it
	protectionAnnotation   = "decant/shield"       // on a node: the record of its scale-down protection
	separationKeyPrefix    = "decant/apart-"       // starts the key of a separation taint, and of its record on the lock
	wipeTaintKey           = "decant/wiping"       // a taint: the node's members are being stopped, to lose their PVCs
	undoLogPartsAnnotation = "decant/ledger-parts" // on a lock: the ConfigMaps with the rest of a large undo log
	avoidTaintPrefix       = "decant/avoid-"       // starts the key of a PreferNoSchedule taint
)

// ThrottleAnnotation is on a lock, and has the state of `throttle: auto`.
const ThrottleAnnotation = "decant/throttle"

// Owner is the upgrade on whose behalf a change is made. It is unrelated to Kubernetes' owner references.
type Owner struct {
	Upgrade string `json:"upgrade"`
	// Run identifies one run of the upgrade. It is unique even across Temporal servers.
	Run string `json:"run"`
}

func ownerOf(object metav1.Object) (Owner, bool) {
	annotations := object.GetAnnotations()
	return Owner{Upgrade: annotations[upgradeAnnotation], Run: annotations[runAnnotation]}, annotations[upgradeAnnotation] != ""
}

// OtherLockHolder returns the id of the upgrade that has locked the object, and true if that upgrade is not o.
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

// Override temporarily sets annotations that another controller reads. Several upgrades may want the same override at
// once: the first to call Set sets the annotations, and the last to call Release restores them.
type Override struct {
	// Annotation is the key under which Decant stores the overrideRecord. Values are the annotations to set.
	Annotation string
	Values     map[string]string
}

// overrideRecord lists the upgrades that want an override, and the values to restore.
type overrideRecord struct {
	By []Owner `json:"by"`
	// Before has the earlier value of each annotation that Decant changed, or nil if the annotation was absent.
	Before map[string]*string `json:"before,omitempty"`
}

func (o Override) readRecord(meta *metav1.ObjectMeta) overrideRecord {
	var record overrideRecord
	if json.Unmarshal([]byte(meta.Annotations[o.Annotation]), &record) != nil || record.Before == nil {
		record.Before = map[string]*string{}
	}
	return record
}

func (o Override) saveRecord(meta *metav1.ObjectMeta, record overrideRecord) {
	encoded, _ := json.Marshal(record) // strings always encode
	metav1.SetMetaDataAnnotation(meta, o.Annotation, string(encoded))
}

// Set applies the override for an owner. A second call for that owner does nothing, so that Decant does not overwrite a
// value that a person has changed since.
func (o Override) Set(meta *metav1.ObjectMeta, owner Owner) {
	record := o.readRecord(meta)
	if slices.Contains(record.By, owner) {
		return
	}
	for key, wanted := range o.Values {
		value, present := meta.Annotations[key]
		if value == wanted {
			continue
		}
		record.Before[key] = nil
		if present {
			record.Before[key] = &value
		}
		metav1.SetMetaDataAnnotation(meta, key, wanted)
	}
	record.By = append(record.By, owner)
	o.saveRecord(meta, record)
}

// Release removes the owner from the overrideRecord. If no other owner remains, it restores the annotations, except
// those in keep. It returns the keys that it would have restored if they had not been in keep.
func (o Override) Release(meta *metav1.ObjectMeta, owner Owner, keep ...string) (kept []string) {
	record := o.readRecord(meta)
	switch {
	case !slices.Contains(record.By, owner):
		return nil
	case len(record.By) == 1:
		return o.restore(meta, keep...)
	}
	record.By = slices.DeleteFunc(record.By, func(other Owner) bool { return other == owner })
	o.saveRecord(meta, record)
	return nil
}

// restore ends the override for all its owners. It resets only the annotations that still have Decant's value. keep and
// the result are as in Release.
func (o Override) restore(meta *metav1.ObjectMeta, keep ...string) (kept []string) {
	record := o.readRecord(meta)
	for _, key := range slices.Sorted(maps.Keys(o.Values)) {
		switch before, changed := record.Before[key]; {
		case !changed || meta.Annotations[key] != o.Values[key]:
		case slices.Contains(keep, key):
			kept = append(kept, key)
		case before == nil:
			delete(meta.Annotations, key)
		default:
			meta.Annotations[key] = *before
		}
	}
	delete(meta.Annotations, o.Annotation)
	return kept
}
