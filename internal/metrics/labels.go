package metrics

import "github.com/decant/decant/upgrade"

// These are all the values that each label can have. Any other value, such as one from a newer worker, gets no series.
var (
	phases = []upgrade.Phase{
		upgrade.PhaseRunning, upgrade.PhaseBlocked, upgrade.PhasePaused, upgrade.PhaseAwaitingApproval, upgrade.PhaseSucceeded,
		upgrade.PhaseFailed, upgrade.PhaseAborted,
	}
	steps = []upgrade.Step{
		upgrade.StepInspect, upgrade.StepAddMachine, upgrade.StepCordon, upgrade.StepMakeRoom, upgrade.StepDecommission,
		upgrade.StepMove, upgrade.StepTurn, upgrade.StepDeleteClaims, upgrade.StepDrain, upgrade.StepStop, upgrade.StepUpgradeMachine,
		upgrade.StepUncordon, upgrade.StepWaitHealthy, upgrade.StepHandBack, upgrade.StepRemoveSurge, upgrade.StepReturnMachines,
		upgrade.StepRecall,
	}
	reasons = []upgrade.Reason{
		upgrade.ReasonInProgress, upgrade.ReasonUnreachable, upgrade.ReasonRefused, upgrade.ReasonAdmission, upgrade.ReasonUnhealthy,
		upgrade.ReasonIdentity, upgrade.ReasonVoter, upgrade.ReasonFoundsNewCluster, upgrade.ReasonReplicationFactor, upgrade.ReasonRacks,
		upgrade.ReasonDiskSpace, upgrade.ReasonNowhereToSchedule, upgrade.ReasonSurge, upgrade.ReasonVolume, upgrade.ReasonLayout,
		upgrade.ReasonBarePod, upgrade.ReasonLocalData, upgrade.ReasonStalled, upgrade.ReasonEviction, upgrade.ReasonProvider,
		upgrade.ReasonInterference, upgrade.ReasonPermission, upgrade.ReasonBudget, upgrade.ReasonOutage, upgrade.ReasonMaintenance,
		upgrade.ReasonDiskLost, upgrade.ReasonMachine, upgrade.ReasonWindow, upgrade.ReasonGate, upgrade.ReasonRival,
		upgrade.ReasonHoldLost, upgrade.ReasonNodeDown, upgrade.ReasonBrokersDown, upgrade.ReasonDisplaced, upgrade.ReasonOnlyCopy,
		upgrade.ReasonOverdue, upgrade.ReasonAddress, upgrade.ReasonReplicaLimit, upgrade.ReasonDisabledPartition, upgrade.ReasonCordoned,
		upgrade.ReasonUnsupportedVersion,
	}
	alarmKinds = []upgrade.AlarmKind{upgrade.AlarmDeadline, upgrade.AlarmHoldFailing, upgrade.AlarmHoldLost}
	triggers   = []upgrade.Trigger{upgrade.TriggerDrain, upgrade.TriggerHold}
	decisions  = []Decision{Allowed, Warned, Refused, Replaced, Undecided, tooLate}
)
