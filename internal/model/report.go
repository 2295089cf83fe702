package model

import (
	"fmt"
	"strings"
)

// ReportSignal is the basic name of the signal with which a child workflow reports its progress to the top workflow.
const ReportSignal = "report"

const reportSeparator = ": "

// ReportSignalName builds a signal name that describes a report, such as "old-0: wait for partition movement 40%",
// because Temporal's web UI shows only a signal's name. A replay compares signal names, so the pattern must not change
// once it is released.
func ReportSignalName(subject, content string) string {
	const maxSubject = 100 // Temporal limits the length of a name
	return fmt.Sprintf("%.*s%s%s", maxSubject, subject, reportSeparator, content)
}

// IsReportSignal reports whether a signal is a child's report, named either ReportSignal or by ReportSignalName.
func IsReportSignal(name string) bool {
	return name == ReportSignal || strings.Contains(name, reportSeparator)
}
