package kube

import (
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Override temporarily sets annotations that another controller reads. Several upgrades may want the same override at
// once: the first sets the annotations, and the last restores them.
type Override struct {
	// Annotation is the key under which Decant stores the overrideRecord.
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

// Set applies the override for an owner. A second call does nothing, so that Decant does not overwrite a value that a
// person has changed since.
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

// Release removes the owner from the record. If no other owner remains, it restores the annotations, except those in
// keep. It returns the keys in keep that still have Decant's value.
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

// restore is like Release, but ignores the owners. It resets only the annotations that still have Decant's value.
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
