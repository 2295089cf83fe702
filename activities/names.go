package activities

import (
	"context"

	"go.temporal.io/sdk/activity"
	"go.temporal.io/sdk/worker"
)

// This file lists every activity. In each line, the string is the name under which the activity is registered and
// recorded in histories. Many of these strings are older than the Go names beside them, as "GiveUpMachine" is for
// RemoveOrRebootMachine. A recorded name must never change, or running upgrades could not be replayed.

// Planning and locks.
var (
	ReadRequest        = define("ReadRequest", (*Activities).ReadRequest)
	Plan               = define("Plan", (*Activities).Plan)
	Inspect            = define("Inspect", (*Activities).Inspect)
	InspectWave        = define("InspectWave", (*Activities).InspectWave)
	InspectRebuild     = define("InspectRebuild", (*Activities).InspectRebuild)
	AcquireLocks       = define("Lock", (*Activities).AcquireLocks)
	ReleaseLocks       = define("Unlock", (*Activities).ReleaseLocks)
	SuspendAutoscaling = define("Restrain", (*Activities).SuspendAutoscaling)
	ResumeAutoscaling  = define("Unrestrain", (*Activities).ResumeAutoscaling)
)

// Waiting.
var (
	AwaitMaxUnavailable = define("Admit", (*Activities).AwaitMaxUnavailable)
	AwaitGate           = define("Pass", (*Activities).AwaitGate)
	Idle                = define("Idle", (*Activities).Idle)
	BackOff             = define("BackOff", (*Activities).BackOff)
	AwaitInFlightWrites = define("Outwait", (*Activities).AwaitInFlightWrites)
	KeepScheduled       = define("TendWaiting", (*Activities).KeepScheduled)
)

// Cordons and drains.
var (
	Cordon                       = define("Cordon", (*Activities).Cordon)
	SetEarlyCordon               = define("CordonWaiting", (*Activities).SetEarlyCordon)
	ForceCordon                  = define("Seize", (*Activities).ForceCordon)
	Postpone                     = define("Postpone", (*Activities).Postpone)
	Uncordon                     = define("Finish", (*Activities).Uncordon)
	KeepCordonIfRemovalRequested = define("LeaveCordon", (*Activities).KeepCordonIfRemovalRequested)
	SteerNewPods                 = define("Steer", (*Activities).SteerNewPods)
	Drain                        = define("Drain", (*Activities).Drain)
)

// Adding and removing brokers.
var (
	PrepareSurge       = define("PrepareSurge", (*Activities).PrepareSurge)
	ScaleUp            = define("ScaleUp", (*Activities).ScaleUp)
	FenceScaleUp       = define("VoidScaleUp", (*Activities).FenceScaleUp)
	AwaitSurge         = define("AwaitSurge", (*Activities).AwaitSurge)
	AddSuccessors      = define("AddSuccessors", (*Activities).AddSuccessors)
	AwaitSuccessors    = define("AwaitSuccessors", (*Activities).AwaitSuccessors)
	FindSurgeBrokers   = define("PinSurge", (*Activities).FindSurgeBrokers)
	ScaleDown          = define("ScaleAway", (*Activities).ScaleDown)
	UndoScaleDown      = define("ScaleBack", (*Activities).UndoScaleDown)
	RestorePoolMembers = define("Reinstate", (*Activities).RestorePoolMembers)
	EndSurge           = define("EndSurge", (*Activities).EndSurge)
)

// One surge broker for several racks.
var (
	RecordChain     = define("RecordChain", (*Activities).RecordChain)
	InspectChainEnd = define("InspectChainEnd", (*Activities).InspectChainEnd)
)

// Keeping a new pod off the other members' machines.
var (
	TaintForSeparation     = define("TaintApart", (*Activities).TaintForSeparation)
	AwaitScheduled         = define("AwaitScheduled", (*Activities).AwaitScheduled)
	RemoveSeparationTaints = define("UntaintApart", (*Activities).RemoveSeparationTaints)
)

// Moving replicas.
var (
	ChooseTargets     = define("Route", (*Activities).ChooseTargets)
	Decommission      = define("Decommission", (*Activities).Decommission)
	AwaitEmpty        = define("AwaitEmpty", (*Activities).AwaitEmpty)
	RestorePlacement  = define("HandBack", (*Activities).RestorePlacement)
	Unthrottle        = define("Unthrottle", (*Activities).Unthrottle)
	Recommission      = define("Recall", (*Activities).Recommission)
	UnregisterBroker  = define("Forget", (*Activities).UnregisterBroker)
	DecommissionOldID = define("Supersede", (*Activities).DecommissionOldID)
	AwaitRebuild      = define("AwaitRefill", (*Activities).AwaitRebuild)
)

// A cluster's own balancer.
var (
	HoldBalancer    = define("HoldBalancer", (*Activities).HoldBalancer)
	WatchBalancer   = define("WatchBalancer", (*Activities).WatchBalancer)
	ReleaseBalancer = define("ReleaseBalancer", (*Activities).ReleaseBalancer)
)

// Stopping members and deleting their PVCs.
var (
	StopMembers   = define("StopMembers", (*Activities).StopMembers)
	AwaitStopped  = define("AwaitStopped", (*Activities).AwaitStopped)
	AwaitFenced   = define("AwaitOut", (*Activities).AwaitFenced)
	DeletePVCs    = define("DeleteClaims", (*Activities).DeletePVCs)
	AwaitPVCsGone = define("AwaitClaimsGone", (*Activities).AwaitPVCsGone)
)

// Bringing stopped members back into their clusters.
var (
	AwaitRejoin       = define("AwaitReturn", (*Activities).AwaitRejoin)
	ReplaceVoter      = define("Reseat", (*Activities).ReplaceVoter)
	AwaitCatchUp      = define("AwaitCatchUp", (*Activities).AwaitCatchUp)
	RestoreLeadership = define("StepUp", (*Activities).RestoreLeadership)
	AwaitHealthy      = define("AwaitHealthy", (*Activities).AwaitHealthy)
)

// The data of other workloads.
var (
	RecordLosses   = define("PinLosses", (*Activities).RecordLosses)
	DeleteLostPVCs = define("DeleteLostPVCs", (*Activities).DeleteLostPVCs)
)

// Machines.
var (
	AddMachine            = define("AddMachine", (*Activities).AddMachine)
	AwaitMachine          = define("AwaitMachine", (*Activities).AwaitMachine)
	VerifyNode            = define("Verify", (*Activities).VerifyNode)
	RemoveOrRebootMachine = define("GiveUpMachine", (*Activities).RemoveOrRebootMachine)
	HandOverMachine       = define("OfferMachine", (*Activities).HandOverMachine)
	AwaitRemoval          = define("AwaitRemoval", (*Activities).AwaitRemoval)
	AwaitRestart          = define("AwaitRestart", (*Activities).AwaitRestart)
	CleanUpOperation      = define("TidyOrder", (*Activities).CleanUpOperation)
	ChooseSurplusMachine  = define("TakeSpare", (*Activities).ChooseSurplusMachine)
)

// Upgrades that a drain or a lifecycle hook started.
var (
	RecordTriggerNode    = define("PinTaken", (*Activities).RecordTriggerNode)
	AwaitUncordon        = define("AwaitReopening", (*Activities).AwaitUncordon)
	RenewLifecycleHook   = define("KeepHold", (*Activities).RenewLifecycleHook)
	ReleaseHookIfEmptied = define("ReleaseIfEmptied", (*Activities).ReleaseHookIfEmptied)
	ReadDataAtRisk       = define("ReadAftermath", (*Activities).ReadDataAtRisk)
)

// Ghost brokers and cleanups.
var (
	FindGhosts        = define("FindGhosts", (*Activities).FindGhosts)
	DecommissionGhost = define("DecommissionGhost", (*Activities).DecommissionGhost)
	UnregisterGhost   = define("ForgetGhost", (*Activities).UnregisterGhost)
	RecommissionGhost = define("RecallGhost", (*Activities).RecommissionGhost)
	FindLeftovers     = define("FindRemains", (*Activities).FindLeftovers)
	CancelMoves       = define("Rescind", (*Activities).CancelMoves)
)

// DeliverName is the name of the activity that sends a notification. That activity takes a Delivery and no Call.
const DeliverName = "Deliver"

// Activity is the registered name of an activity, with the types of its input and its value.
type Activity[In, Out any] struct{ Name string }

// methods maps each registered name to a function that binds the activity's method to a worker's Activities.
var methods = map[string]func(*Activities) any{DeliverName: func(a *Activities) any { return a.Deliver }}

func define[In, Out any](name string, method func(*Activities, context.Context, Call, In) (Outcome[Out], error)) Activity[In, Out] {
	methods[name] = func(a *Activities) any {
		return func(ctx context.Context, call Call, in In) (Outcome[Out], error) { return method(a, ctx, call, in) }
	}
	return Activity[In, Out]{Name: name}
}

// ByName returns the function of every activity by its registered name.
func ByName(a *Activities) map[string]any {
	functions := make(map[string]any, len(methods))
	for name, bind := range methods {
		functions[name] = bind(a)
	}
	return functions
}

// Register adds the activities to a worker.
func Register(registry worker.ActivityRegistry, a *Activities) {
	for name, function := range ByName(a) {
		registry.RegisterActivityWithOptions(function, activity.RegisterOptions{Name: name})
	}
}
