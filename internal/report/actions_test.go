package report

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/upgrade"
)

func actionsNamed(r Report, name string) []Action {
	return slices.DeleteFunc(slices.Clone(r.Actions), func(a Action) bool { return a.Action != name })
}

func TestAnEarlyApprovalIsShownAsIgnored(t *testing.T) {
	r := openRecording(t, "pause-and-canary")
	report := r.report()
	approvals := actionsNamed(report, upgrade.SignalApprove)
	require.Len(t, approvals, 2)
	assert.Contains(t, approvals[0].describe(), "was ignored")
	assert.Equal(t, "approved the canary", approvals[1].describe())

	require.Len(t, report.Waits, 2)
	assert.Equal(t, []upgrade.Phase{upgrade.PhasePaused, upgrade.PhaseAwaitingApproval}, []upgrade.Phase{report.Waits[0].Phase, report.Waits[1].Phase})
	assert.WithinRange(t, approvals[1].At, report.Waits[1].From, report.Waits[1].Until)

	unread := actionsNamed(r.until(approvals[1].At).report(), upgrade.SignalApprove)[1]
	assert.Contains(t, unread.describe(), "no worker has processed this signal")
}

func TestOnlyANameThatAWorkerGaveIsChecked(t *testing.T) {
	const worker = "1@worker@"
	for _, test := range []struct {
		by, identity, shown string
		checked             bool
	}{
		{"system:serviceaccount:ci:deployer", worker, "system:serviceaccount:ci:deployer", true},
		{"system:serviceaccount:ci:deployer", "temporal-cli:root@laptop", "system:serviceaccount:ci:deployer", false},
		{"nightly (static token)", "2@laptop@", "nightly (static token)", false},
		{"root (command line)", worker, "root (command line)", false},
		{"", "temporal-cli:root@laptop", "temporal-cli:root@laptop", false},
	} {
		report := openRecording(t, "abort-before").modified(func(h history) history {
			for _, event := range h {
				if task := event.GetWorkflowTaskStartedEventAttributes(); task != nil {
					task.Identity = worker
				}
				if signal := event.GetWorkflowExecutionSignaledEventAttributes(); signal.GetSignalName() == upgrade.SignalAbort {
					signal.Identity, signal.Input = test.identity, payloadsOf(t, map[string]string{"by": test.by})
				}
			}
			return h
		}).report()
		abort := actionsNamed(report, upgrade.SignalAbort)[0]
		assert.Equal(t, test.shown, abort.By)
		assert.Equal(t, test.checked, abort.Verified, "%q from %s", test.by, test.identity)
	}
}

func TestARebuildNamesItsNode(t *testing.T) {
	rebuilds := actionsNamed(openRecording(t, "rebuild-mid-move").report(), upgrade.SignalRebuild)
	require.NotEmpty(t, rebuilds)
	assert.Regexp(t, `^asked for a rebuild of \w+-\d`, rebuilds[0].describe())
}
