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
	// Before has the earlier value of each annotation that Decant changed. The value is null if the annotation was
	// absent.
	Before map[string]*string `json:"before,omitempty"`
}

func (o Override) read(meta *metav1.ObjectMeta) overrideRecord {
	var state overrideRecord
	if json.Unmarshal([]byte(meta.Annotations[o.Annotation]), &state) != nil || state.Before == nil {
		state.Before = map[string]*string{}
	}
	return state
}

func (o Override) save(meta *metav1.ObjectMeta, state overrideRecord) {
	encoded, _ := json.Marshal(state) // strings always encode
	metav1.SetMetaDataAnnotation(meta, o.Annotation, string(encoded))
}

// Set applies the override for an owner. A second call does nothing, so that Decant does not overwrite a value that a
// person has changed since.
func (o Override) Set(meta *metav1.ObjectMeta, owner Owner) {
	state := o.read(meta)
	if slices.Contains(state.By, owner) {
		return
	}
	for key, wanted := range o.Values {
		value, present := meta.Annotations[key]
		if value == wanted {
			continue
		}
		state.Before[key] = nil
		if present {
			state.Before[key] = &value
		}
		metav1.SetMetaDataAnnotation(meta, key, wanted)
	}
	state.By = append(state.By, owner)
	o.save(meta, state)
}

// Release removes the owner from the record. If no other owner remains, it calls restore and returns its result.
func (o Override) Release(meta *metav1.ObjectMeta, owner Owner, keep ...string) (kept []string) {
	state := o.read(meta)
	switch {
	case !slices.Contains(state.By, owner):
		return nil
	case len(state.By) == 1:
		return o.restore(meta, keep...)
	}
	state.By = slices.DeleteFunc(state.By, func(other Owner) bool { return other == owner })
	o.save(meta, state)
	return nil
}

// restore resets each annotation that still has Decant's value, and removes the record. Annotations that are listed in
// keep are not reset, and their keys are returned.
func (o Override) restore(meta *metav1.ObjectMeta, keep ...string) (kept []string) {
	state := o.read(meta)
	for _, key := range slices.Sorted(maps.Keys(o.Values)) {
		switch before, changed := state.Before[key]; {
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
