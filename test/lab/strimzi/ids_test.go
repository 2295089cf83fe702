package strimzi

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNodeIDsAreAssignedAsByTheRealOperator(t *testing.T) {
	for name, c := range map[string]struct {
		replicas     int
		next, remove string
		want         []int
	}{
		"no change":                     {3, "[9]", "[0]", []int{0, 2, 5}},
		"the named id is added":         {4, "[9]", "", []int{0, 2, 5, 9}},
		"a range, downwards":            {5, "[5, 8-6]", "", []int{0, 2, 5, 7, 8}},
		"another pool has the named id": {4, "[1]", "", []int{0, 2, 3, 5}},
		"the named id is removed":       {2, "", "[0]", []int{2, 5}},
		"the pool lacks the named id":   {2, "", "[1]", []int{0, 2}},
		"a malformed list":              {2, "", "0", []int{0, 2}},
	} {
		pools := make([]nodePool, 2)
		pools[0].Spec.Replicas, pools[0].Status.NodeIDs = c.replicas, []int{0, 2, 5}
		pools[0].Annotations = map[string]string{nextIDsAnnotation: c.next, removeIDsAnnotation: c.remove}
		pools[1].Spec.Replicas, pools[1].Status.NodeIDs = 1, []int{1}
		assignIDs(pools)
		assert.Equal(t, c.want, pools[0].desiredIDs, name)
	}
}
