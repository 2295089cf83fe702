package model

import (
	"fmt"
	"strings"
)

// ReportSignal is the signal with which a child workflow reports to the top workflow.
const ReportSignal = "report"

const reportSeparator = ": "

// ReportSignalName names a report after its content, such as "old-0: wait for partition movement 40%". The Temporal web UI shows nothing of
// a signal but its name. The replay of a history compares signal names, so a released form must not change.
func ReportSignalName(subject, content string) string {
	const maxSubject = 100 // Temporal limits the length of a name
	return fmt.Sprintf("%.*s%s%s", maxSubject, subject, reportSeparator, content)
}

// IsReportSignal reports whether a signal is a child's report, under either form of its name.
func IsReportSignal(name string) bool {
	return name == ReportSignal || strings.Contains(name, reportSeparator)
}
