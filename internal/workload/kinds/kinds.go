// Package kinds lists the kinds of workload. Support for another operator is a new package beside this one, and one entry here.
package kinds

import (
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/workload/otheroperator"
	"github.com/decant/decant/internal/workload/statefulset"
	"github.com/decant/decant/internal/workload/strimzi"
)

// All lists the kinds in the order in which they are tried. The last kind accepts any pod that has a controller, so a
// new kind goes before it.
var All = inventory.WorkloadKinds{strimzi.Kind{}, statefulset.Kind{}, otheroperator.Kind{}}
