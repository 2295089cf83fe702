package strimzi

import (
	"cmp"
	"regexp"
	"slices"
	"strconv"
)

const (
	nextIDsAnnotation   = "strimzi.io/next-node-ids"
	removeIDsAnnotation = "strimzi.io/remove-node-ids"
)

var (
	idList  = regexp.MustCompile(`^\s*\[\s*\d+(\s*-\s*\d+)?(\s*,\s*\d+(\s*-\s*\d+)?)*\s*]\s*$`)
	idRange = regexp.MustCompile(`(\d+)(?:\s*-\s*(\d+))?`)
)

// assignIDs sets the desiredIDs of each KafkaNodePool. The pool's annotations say which Kafka node ids to add or
// remove. If they name no usable id, assignIDs does as the real operator does, and reports no error: it adds the lowest
// free id, or removes the highest id.
func assignIDs(pools []nodePool) {
	var used []int
	for _, pool := range pools {
		used = append(used, pool.Status.NodeIDs...)
	}
	for i := range pools {
		pool := &pools[i]
		ids := slices.Sorted(slices.Values(pool.Status.NodeIDs))
		for len(ids) > pool.Spec.Replicas {
			id := firstMatchingID(pool.Annotations[removeIDsAnnotation], func(id int) bool { return slices.Contains(ids, id) }, ids[len(ids)-1])
			ids = slices.DeleteFunc(ids, func(other int) bool { return other == id })
		}
		for len(ids) < pool.Spec.Replicas {
			lowest := 0
			for slices.Contains(used, lowest) {
				lowest++
			}
			id := firstMatchingID(pool.Annotations[nextIDsAnnotation], func(id int) bool { return !slices.Contains(used, id) }, lowest)
			ids, used = append(ids, id), append(used, id)
		}
		pool.desiredIDs = slices.Sorted(slices.Values(ids))
	}
}

// firstMatchingID returns the first matching id in an annotation such as "[5, 8-6]". It returns the fallback if none
// matches or the annotation is malformed.
func firstMatchingID(annotation string, matches func(int) bool, fallback int) int {
	if !idList.MatchString(annotation) {
		return fallback
	}
	for _, match := range idRange.FindAllStringSubmatch(annotation, -1) {
		id, _ := strconv.Atoi(match[1])
		last, err := strconv.Atoi(match[2])
		if err != nil {
			last = id
		}
		for !matches(id) && id != last {
			id += cmp.Compare(last, id) // a range may run downwards
		}
		if matches(id) {
			return id
		}
	}
	return fallback
}
