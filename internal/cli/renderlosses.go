package cli

import (
	"fmt"
	"strings"

	"github.com/decant/decant/upgrade"
)

// renderLosses never cuts its list short, since a person confirms what it names.
func renderLosses(losses []upgrade.WorkloadData) string {
	if len(losses) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("\nData of other workloads that goes with the nodes:\n")
	for _, data := range losses {
		fmt.Fprintf(&text, "  %s (%s)\n", data.Workload, data.Kind)
		for _, volume := range data.Volumes {
			verb, remark := "LOSES", ""
			switch {
			case !volume.Allowed:
				verb, remark = "blocks", ": its loss is not allowed"
			case volume.Deleted:
				verb, remark = "DELETES", ", once the machine is proven gone"
			case volume.Evicted:
				remark = ", when its pod is evicted"
			case volume.Uncertain:
				remark = ", unless it is on the network; the PVC is not deleted"
			case volume.Type == upgrade.VolumePVC:
				remark = ", if the disk is erased; Decant does not delete the PVC"
			}
			fmt.Fprintf(&text, "    %-8s %s on %s%s\n", verb, volume, volume.Where(), remark)
		}
	}
	return text.String()
}

func renderScratch(scratch []upgrade.WorkloadScratch) string {
	const mostWorkloads = 50
	if len(scratch) == 0 {
		return ""
	}
	var text strings.Builder
	text.WriteString("\nScratch space that goes with its pods:\n")
	for _, space := range scratch[:min(len(scratch), mostWorkloads)] {
		fmt.Fprintf(&text, "  %s (%s): %s\n", space.Workload, space.Kind, strings.Join(space.Volumes, ", "))
	}
	if len(scratch) > mostWorkloads {
		fmt.Fprintf(&text, "  and that of %s, which -o json lists\n", count(len(scratch)-mostWorkloads, "more workload"))
	}
	return text.String()
}
