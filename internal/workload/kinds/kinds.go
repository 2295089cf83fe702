// Package kinds lists the kinds of workload. To support another operator, add a package under internal/workload, and
// add its Kind to All.
package kinds

import (
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/workload/otheroperator"
	"github.com/decant/decant/internal/workload/statefulset"
	"github.com/decant/decant/internal/workload/strimzi"
)

// All lists the kinds in the order in which they are matched against a pod. The last kind accepts the pods of any other
// controller, so a new kind goes before it.
var All = inventory.WorkloadKinds{strimzi.Kind{}, statefulset.Kind{}, otheroperator.Kind{}}
