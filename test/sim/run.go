package sim

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	sdk "go.temporal.io/sdk/temporal"
	"k8s.io/client-go/util/retry"
	"k8s.io/utils/clock"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/kube/kubetest"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
	"github.com/decant/decant/test/sim/brokers"
	"github.com/decant/decant/test/sim/check"
	"github.com/decant/decant/test/sim/cloud"
	"github.com/decant/decant/test/sim/kubernetes"
	"github.com/decant/decant/test/sim/link"
	"github.com/decant/decant/test/sim/temporal"
	"github.com/decant/decant/test/sim/timeline"
	"github.com/decant/decant/test/sim/wire"
	"github.com/decant/decant/upgrade"
	"github.com/decant/decant/workflows"
)

// This turns off the jitter with which client-go retries a conflict. The jitter is unseeded, and would make runs
// unrepeatable.
func init() { retry.DefaultRetry.Jitter = 0 }

// lateArrivalPeriod is how long the simulation keeps running after the upgrade has ended, so that in-flight writes
// arrive.
const lateArrivalPeriod = 2 * time.Minute

// Run runs a scenario in simulated time. It needs t only for testing/synctest, and never fails the test.
func Run(t *testing.T, scenario Scenario) Outcome { return runWith(t, scenario, func(*run) {}) }

// runWith is like Run, but first calls prepare, in which a test can change or start to observe the simulated systems.
func runWith(t *testing.T, scenario Scenario, prepare func(*run)) (outcome Outcome) {
	scenario.PollInterval, scenario.TimeScale = cmp.Or(scenario.PollInterval, 20*time.Second), cmp.Or(scenario.TimeScale, 1)
	synctest.Test(t, func(*testing.T) {
		r := newRun(scenario)
		prepare(r)
		outcome = r.execute()
	})
	return outcome
}

// run is the state of one simulated upgrade.
type run struct {
	Scenario
	*world
	timeline  *timeline.Timeline
	random    *timeline.Random
	server    *temporal.Server
	checker   *check.Checker
	person    *person
	startedAt time.Time
	outcome   Outcome
	ending    check.Ending
	// kubeClients has one Kubernetes client for each start of the worker.
	kubeClients []*kube.Client

	// faultsStopped is true once no more faults are injected. activeFaults counts the faults that have yet to end.
	faultsStopped    bool
	activeFaults     int
	unreachableUntil map[wire.Service]time.Time
	// activityCounts counts the started activities by name, and all of them under "".
	activityCounts map[string]int
	latestAttempt  *temporal.Attempt
	// faultOverride, if set, chooses the fault that hits each of Decant's calls. If it returns "", the fault is drawn
	// at random as usual.
	faultOverride func(*call) Fault
	// afterUpgrade, if set, is called when the upgrade has ended, and before any cleanup.
	afterUpgrade func()

	polls map[*temporal.Attempt]*poll
	// currentEffect describes the write that is being applied.
	currentEffect *check.Effect
	// machineDecidedAt is when Decant last decided to remove or reboot each machine.
	machineDecidedAt map[string]time.Time
}

func newRun(scenario Scenario) *run {
	r := &run{
		Scenario: scenario, world: newWorld(scenario), timeline: timeline.New(), random: timeline.NewRandom(scenario.Seed), startedAt: time.Now(),
		unreachableUntil: map[wire.Service]time.Time{}, activityCounts: map[string]int{},
		polls: map[*temporal.Attempt]*poll{}, machineDecidedAt: map[string]time.Time{},
	}
	r.person = newPerson(r)
	r.startServer()
	r.kube.BeforeChange, r.cloud.BeforeOperation = r.onKubernetesChange, r.onCloudOperation
	for _, incident := range r.Incidents {
		if incident.Nth == 0 {
			r.inject(incident)
		}
	}
	r.outcome.Initial, r.outcome.BytesStored = r.snapshot(), r.cluster.BytesStored()
	r.checker = check.New(check.Request{
		UpgradeID: upgradeID, Nodes: r.requestedNodes(), KeepsDisks: r.Request.Disk == upgrade.DiskKeep,
		Rebuilds: r.Request.Disk == upgrade.DiskRebuild, AllowOutage: r.Request.AllowOutage,
		AllowDataLossOf: r.Request.AllowDataLossOf, DecantPlacesReplicas: r.System == brokers.Kafka,
		ReplicasKeepRacks: !slices.ContainsFunc(r.Incidents, func(incident Incident) bool { return incident.Fault == FaultFullDisk }),
	}, r.outcome.Initial)
	return r
}

func (r *run) startServer() {
	r.server = temporal.New(r.timeline, r.random, workflows.Register)
	r.server.OnStart, r.server.OnResult = r.onActivityStart, r.onActivityResult
}

// requestedNodes returns the nodes to upgrade. It assumes that any selector in the request is pool=old, which is the
// only selector that the scenarios use.
func (r *run) requestedNodes() []string {
	if r.Request.Selector == "" {
		return r.Request.Nodes
	}
	return slices.DeleteFunc(r.existingMachines(), func(name string) bool { return r.kube.Machine(name).Labels["pool"] != "old" })
}

func (r *run) execute() Outcome {
	initialMachines, initialByZone := len(r.existingMachines()), r.machinesByZone()
	r.timeline.Every(time.Duration(r.TimeScale)*time.Second, r.step)
	r.timeline.Every(time.Duration(r.TimeScale)*statusPollInterval, r.person.respondToStatus)
	checkBalance := r.checkBalancer()
	r.startWorker()

	var status upgrade.Status
	err := r.server.Execute(upgradeID, upgrade.WorkflowName, r.Request, &status)
	r.outcome.Status, r.outcome.Duration, r.outcome.Histories = r.finalStatus(status, err), time.Since(r.startedAt), r.server.Histories()
	if r.afterUpgrade != nil {
		r.afterUpgrade()
	}
	if r.person.terminated != nil {
		r.outcome.Status = r.cleanUp()
	}
	r.trace("status", "%s: %s", r.outcome.Status.Phase, r.outcome.Status.Message)

	for _, pod := range r.kube.Pods() {
		if pod.Spec.NodeName == "" && len(pod.Status.Conditions) > 0 {
			r.trace("pending", "%s: %s", pod.Name, pod.Status.Conditions[0].Message)
		}
	}
	checkBalance()
	r.faultsStopped = true
	r.runTimelineFor(lateArrivalPeriod)
	r.server.KillWorker()
	for _, client := range r.kubeClients {
		client.Close()
	}
	r.runTimelineFor(time.Second)

	r.outcome.Final, r.outcome.BytesMoved = r.snapshot(), r.cluster.BytesMoved()
	r.outcome.Final.ActiveChanges = r.activeChanges()
	r.ending.Phase, r.ending.Message, r.ending.Notes = string(r.outcome.Status.Phase), r.outcome.Status.Message, r.outcome.Status.Notes
	r.ending.NodeGoneBeforePlan = len(r.outcome.Writes) == 0 && slices.Contains(r.Request.Nodes, r.person.deadNode) && r.kube.Node(r.person.deadNode) == nil
	r.ending.ExtraMachines = len(r.existingMachines()) - initialMachines - r.person.netMachinesAdded
	if r.person.deadNode == "" {
		r.ending.ExtraMachinesByZone = r.machinesByZone()
		for zone, count := range initialByZone {
			r.ending.ExtraMachinesByZone[zone] -= count + r.person.netAddedByZone[zone]
		}
	}
	r.ending.RebuiltInOtherZone = r.person.rebuiltInOtherZone
	for _, blocker := range r.outcome.Status.Blockers {
		r.ending.FinalBlockerReasons = append(r.ending.FinalBlockerReasons, string(blocker.Reason))
	}
	for _, lost := range r.cluster.Lost() {
		r.ending.LostPartitions = append(r.ending.LostPartitions, lost.String())
	}
	r.traceViolations(func() { r.checker.CheckEnd(r.outcome.Final, r.ending) })
	r.outcome.Violations, r.outcome.LateWriteLeftovers = r.checker.Violations, append(r.outcome.LateWriteLeftovers, r.checker.LateWriteLeftovers...)
	r.outcome.BrokerChangedZone = r.checker.BrokerChangedZone
	return r.outcome
}

func (r *run) runTimelineFor(duration time.Duration) {
	done := false
	r.timeline.After(duration, func() { done = true })
	r.timeline.RunUntil(func() bool { return done })
}

// finalStatus returns the upgrade's last status. That is the workflow's result or, if the workflow failed, the status
// in the error's details. If there is neither, it is based on the last status that the person read.
func (r *run) finalStatus(status upgrade.Status, err error) upgrade.Status {
	if canceled, ok := errors.AsType[*sdk.CanceledError](err); err == nil || ok && canceled.Details(&status) == nil {
		return status
	}
	if failure, ok := errors.AsType[*sdk.ApplicationError](err); ok && failure.Details(&status) == nil {
		return status
	}
	status = r.person.status
	if !sdk.IsTimeoutError(err) {
		status.Phase, status.Message = upgrade.PhaseFailed, err.Error()
	}
	for _, blocker := range status.Blockers {
		status.Message += fmt.Sprintf("; %s: %s", blocker.Reason, blocker)
	}
	return status
}

// startWorker starts a worker. It sets up the activities as package worker does, but connects them to the simulated
// systems.
func (r *run) startWorker() {
	client := kubetest.New(r.kube.Client(r.transport))
	catalog, err := system.NewCatalog(client, link.Systems(r.transport, r.cluster), nil)
	if err != nil {
		panic(err)
	}
	r.kubeClients = append(r.kubeClients, client)
	lateWriteLimit := 2 * time.Minute
	if r.NoLateWriteWait {
		lateWriteLimit = 0
	}
	r.server.StartWorker(activities.ByName(&activities.Activities{
		Kube: client, Catalog: catalog, Providers: map[string]provider.Provider{r.Request.Provider: r.cloud.Provider(r.transport)}, Clock: clock.RealClock{},
		PollInterval: r.PollInterval, StallAfter: 5 * time.Minute, LateWriteLimit: lateWriteLimit,
		MinFreePercent: 10, Estimates: observed.Estimates{CopyRate: 100 << 20, MachineTime: upgrade.Duration(time.Minute)},
	}))
}

// onActivityStart schedules the incidents that are due when this activity starts.
func (r *run) onActivityStart(attempt *temporal.Attempt) {
	r.latestAttempt = attempt
	r.trace("start", "%s: %s  (%s)", attempt.Activity, attempt.Summary, attempt.ID)
	if attempt.Number > 1 {
		return
	}
	r.activityCounts[""]++
	r.activityCounts[attempt.Activity]++
	for _, incident := range r.Incidents {
		if name := incident.During; (name == "" || name == attempt.Activity) && r.activityCounts[name] == incident.Nth {
			r.timeline.After(incident.Delay, func() {
				if !r.faultsStopped {
					r.inject(incident)
				}
			})
		}
	}
}

// onActivityResult collects the proofs and blockers from an activity's result, as the history records it.
func (r *run) onActivityResult(attempt *temporal.Attempt, result json.RawMessage, err error) {
	if err != nil {
		r.trace("end", "%v  (%s)", err, attempt.ID)
		return
	}
	var outcome struct {
		Done  bool
		Value json.RawMessage
		Wait  struct{ Blockers []check.Blocker }
	}
	var verdict struct {
		Refused string
		Proof   *check.Proof
	}
	if err := json.Unmarshal(result, &outcome); err != nil {
		panic(err)
	}
	if len(outcome.Value) < 2000 && json.Unmarshal(outcome.Value, &verdict) == nil && verdict.Proof != nil { // most results are of other types
		r.ending.Proofs = append(r.ending.Proofs, *verdict.Proof)
		r.trace("proof", "%s: %s", verdict.Proof.Subject, verdict.Proof.Evidence)
	}
	r.recordListedLosses(outcome.Value)
	if verdict.Refused != "" {
		r.trace("refused", "%s", verdict.Refused)
	}
	for _, blocker := range outcome.Wait.Blockers {
		r.ending.Blockers = append(r.ending.Blockers, blocker)
		r.trace("blocked", "%s: %s: %s  (%s)", blocker.Reason, blocker.Subject, blocker.Message, attempt.ID)
		if reason := upgrade.Reason(blocker.Reason); !slices.Contains(r.outcome.BlockerReasons, reason) {
			r.outcome.BlockerReasons = append(r.outcome.BlockerReasons, reason)
		}
	}
	if outcome.Done {
		r.person.lastEventAt = time.Now()
	}
}

// onCloudOperation records, in the current effect, which machine Decant has asked the cloud to remove or reboot.
func (r *run) onCloudOperation(operation cloud.Operation) {
	if operation.Verb != cloud.Add {
		r.currentEffect.Machine, r.currentEffect.WipesDisks = operation.Node, operation.Verb == cloud.Remove
		r.machineDecidedAt[operation.Node] = r.currentEffect.DecidedAt
	}
}

// onKubernetesChange passes to the checker the shutdown of a machine that Decant asked for. It also records whether one
// of Decant's deletions lacks a UID precondition.
func (r *run) onKubernetesChange(change kubernetes.Change) {
	if change.By != kubernetes.Decant {
		return
	}
	switch change.Kind {
	case kubernetes.MachineStopped, kubernetes.MachineDestroyed:
		r.trace("cloud", "%s: %s", change.Kind, change.Machine.Name)
		r.checkMachineShutdown(change.Machine.Name, change.Kind == kubernetes.MachineDestroyed, r.machineDecidedAt[change.Machine.Name])
	case kubernetes.PVCDeleted, kubernetes.PodEvicted, kubernetes.PodDeleted, kubernetes.PodForceDeleted, kubernetes.NodeDeleted, kubernetes.LockDeleted:
		r.currentEffect.LacksUID = change.Preconditions.UID == nil
	default:
	}
}

// checkMachineShutdown has the checker judge a machine's shutdown as if it were one of Decant's writes, because Decant
// asked for the shutdown.
func (r *run) checkMachineShutdown(name string, wipes bool, decidedAt time.Time) {
	state := r.snapshot()
	r.checkEffect(check.Effect{Before: state, After: state, DecidedAt: decidedAt, At: time.Now(), Machine: name, WipesDisks: wipes})
}

func (r *run) checkEffect(effect check.Effect) {
	r.traceViolations(func() { r.checker.CheckEffect(effect) })
}

// traceViolations runs a check, and adds the violations that it finds to the trace.
func (r *run) traceViolations(runCheck func()) {
	known := len(r.checker.Violations)
	runCheck()
	for _, violation := range r.checker.Violations[known:] {
		r.trace("VIOLATION", "%s", violation)
	}
}

func (r *run) trace(kind, format string, args ...any) {
	r.outcome.Trace = append(r.outcome.Trace, fmt.Sprintf("%9.3fs %-8s %s", time.Since(r.startedAt).Seconds(), kind, fmt.Sprintf(format, args...)))
}
