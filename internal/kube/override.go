package kube

import (
	"encoding/json"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Override is some of another controller's annotations, which Decant sets for a while. Any
// number of upgrades may want that at once: the first sets them, and the last restores them.
type Override struct {
	// Annotation is the one in which Decant records who wants the override, and the earlier values.
	Annotation string
	Values     map[string]string
}

// overridden is what the mark says.
type overridden struct {
	By []Owner `json:"by"`
	// Before has only the annotations that Decant changed. One that was absent is null.
	Before map[string]*string `json:"before,omitempty"`
}

func (o Override) read(meta *metav1.ObjectMeta) overridden {
	var state overridden
	if json.Unmarshal([]byte(meta.Annotations[o.Annotation]), &state) != nil || state.Before == nil {
		state.Before = map[string]*string{}
	}
	return state
}

func (o Override) save(meta *metav1.ObjectMeta, state overridden) {
	encoded, _ := json.Marshal(state) // it is only strings
	metav1.SetMetaDataAnnotation(meta, o.Annotation, string(encoded))
}

// Set applies the override for an owner. It does nothing the second time, so that it does not fight a person who has
// changed a value since.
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

// Release takes the owner off the record, and lifts the override if nobody else is on it. It returns what lift returns.
func (o Override) Release(meta *metav1.ObjectMeta, owner Owner, keep ...string) (kept []string) {
	state := o.read(meta)
	switch {
	case !slices.Contains(state.By, owner):
		return nil
	case len(state.By) == 1:
		return o.lift(meta, keep...)
	}
	state.By = slices.DeleteFunc(state.By, func(other Owner) bool { return other == owner })
	o.save(meta, state)
	return nil
}

// lift restores each annotation that still has Decant's value. Those in keep stay as they are, and are returned.
func (o Override) lift(meta *metav1.ObjectMeta, keep ...string) (kept []string) {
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
