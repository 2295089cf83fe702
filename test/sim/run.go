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
	"github.com/decant/decant/internal/kube/clientset/clientsettest"
	"github.com/decant/decant/internal/observed"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/internal/system"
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

// The jitter with which client-go retries a conflict comes from no seed.
func init() { retry.DefaultRetry.Jitter = 0 }

// aftermath is how long the world goes on after the upgrade, so that whatever is still on its way arrives.
const aftermath = 2 * time.Minute

// Run plays a scenario in skipped time. It needs t only for testing/synctest, and never fails it.
func Run(t *testing.T, scenario Scenario) Outcome { return playWith(t, scenario, func(*run) {}) }

// playWith lets a test change the world, or watch it, before the upgrade begins.
func playWith(t *testing.T, scenario Scenario, prepare func(*run)) (outcome Outcome) {
	scenario.PollInterval, scenario.Slowness = cmp.Or(scenario.PollInterval, 20*time.Second), cmp.Or(scenario.Slowness, 1)
	synctest.Test(t, func(*testing.T) {
		r := newRun(scenario)
		prepare(r)
		outcome = r.play()
	})
	return outcome
}

type run struct {
	Scenario
	*world
	timeline *timeline.Timeline
	dice     *timeline.Dice
	server   *temporal.Server
	checker  *check.Checker
	person   *person
	began    time.Time
	outcome  Outcome
	ending   check.Ending
	// clients are those of each life of the worker.
	clients []*kube.Client

	// calm is true once the faults have stopped, and mending counts those that have yet to end.
	calm             bool
	mending          int
	unreachableUntil map[wire.Party]time.Time
	// started counts the activities by name, and all of them under "". latest is the last one.
	started map[string]int
	latest  *temporal.Attempt
	// ambush, if set, may choose a request's fault.
	ambush func(*trip) Fault

	looks map[*temporal.Attempt]*look
	// effect is the write that is being carried out, and orderedAt is when each machine was last given up.
	effect    *check.Effect
	orderedAt map[string]time.Time
}

func newRun(scenario Scenario) *run {
	r := &run{
		Scenario: scenario, world: newWorld(scenario), timeline: timeline.New(), dice: timeline.NewDice(scenario.Seed), began: time.Now(),
		unreachableUntil: map[wire.Party]time.Time{}, started: map[string]int{}, looks: map[*temporal.Attempt]*look{}, orderedAt: map[string]time.Time{},
	}
	r.person = newPerson(r)
	r.server = temporal.New(r.timeline, r.dice, workflows.Register)
	r.server.OnStart, r.server.OnResult = r.onStart, r.onResult
	r.kube.Observe, r.cloud.Observe = r.onFact, r.onOrder
	for _, incident := range r.Incidents {
		if incident.Nth == 0 {
			r.strike(incident)
		}
	}
	r.outcome.First, r.outcome.BytesStored = r.truth(), r.cluster.BytesStored()
	r.checker = check.New(check.Request{
		Upgrade: upgradeID, Nodes: r.targets(), KeepsDisks: r.Request.Disk == upgrade.DiskKeep, Rebuilds: r.Request.Disk == upgrade.DiskRebuild, AllowOutage: r.Request.AllowOutage,
		AllowDataLossOf: r.Request.AllowDataLossOf,
	}, r.outcome.First)
	return r
}

// targets knows the one selector that scenarios use, which is pool=old.
func (r *run) targets() []string {
	if r.Request.Selector == "" {
		return r.Request.Nodes
	}
	return slices.DeleteFunc(r.standing(), func(name string) bool { return r.kube.Machine(name).Labels["pool"] != "old" })
}

func (r *run) play() Outcome {
	machines := len(r.standing())
	r.timeline.Every(time.Duration(r.Slowness)*time.Second, r.step)
	r.timeline.Every(time.Duration(r.Slowness)*lookEvery, r.person.look)
	r.startWorker()

	var status upgrade.Status
	err := r.server.Execute(upgradeID, upgrade.WorkflowName, r.Request, &status)
	r.outcome.Status, r.outcome.Took, r.outcome.Histories = r.finalStatus(status, err), time.Since(r.began), r.server.Histories()
	r.note("status", "%s: %s", r.outcome.Status.Phase, r.outcome.Status.Message)

	for _, pod := range r.kube.Pods() {
		if pod.Spec.NodeName == "" && len(pod.Status.Conditions) > 0 {
			r.note("pending", "%s: %s", pod.Name, pod.Status.Conditions[0].Message)
		}
	}
	r.calm = true
	r.pass(aftermath)
	r.server.KillWorker()
	for _, client := range r.clients {
		client.Close()
	}
	r.pass(time.Second)

	r.outcome.Last, r.outcome.BytesMoved = r.truth(), r.cluster.BytesMoved()
	r.outcome.Last.Marks = r.marks()
	r.ending.Phase, r.ending.Message, r.ending.Notes = string(r.outcome.Status.Phase), r.outcome.Status.Message, r.outcome.Status.Notes
	r.ending.Void = len(r.outcome.Writes) == 0 && slices.Contains(r.Request.Nodes, r.person.dead) && r.kube.Node(r.person.dead) == nil
	r.ending.Machines = len(r.standing()) - machines - r.person.machines
	for _, blocker := range r.outcome.Status.Blockers {
		r.ending.Standing = append(r.ending.Standing, string(blocker.Reason))
	}
	for _, lost := range r.cluster.Lost() {
		r.ending.Lost = append(r.ending.Lost, lost.String())
	}
	r.report(func() { r.checker.Finish(r.outcome.Last, r.ending) })
	r.outcome.Violations, r.outcome.Strays = r.checker.Violations, append(r.outcome.Strays, r.checker.Strays...)
	return r.outcome
}

func (r *run) pass(span time.Duration) {
	over := false
	r.timeline.After(span, func() { over = true })
	r.timeline.RunUntil(func() bool { return over })
}

// finalStatus is the result, or the details of the error, or else the last answer to the query.
func (r *run) finalStatus(status upgrade.Status, err error) upgrade.Status {
	if canceled, ok := errors.AsType[*sdk.CanceledError](err); err == nil || ok && canceled.Details(&status) == nil {
		return status
	}
	if failure, ok := errors.AsType[*sdk.ApplicationError](err); ok && failure.Details(&status) == nil {
		return status
	}
	if status = r.person.seen; !sdk.IsTimeoutError(err) {
		status.Phase, status.Message = upgrade.PhaseFailed, err.Error()
	}
	for _, blocker := range status.Blockers {
		status.Message += fmt.Sprintf("; %s: %s", blocker.Reason, blocker)
	}
	return status
}

// startWorker wires the activities as package worker does, to the simulated world.
func (r *run) startWorker() {
	client := kube.New(clientsettest.Wrap(r.kube.Client(r.carry)), nil, kube.ReachDirect)
	catalog, err := system.NewCatalog(client, link.Systems(r.carry, r.cluster), nil)
	if err != nil {
		panic(err)
	}
	r.clients = append(r.clients, client)
	lateWriteLimit := 2 * time.Minute
	if r.Hasty {
		lateWriteLimit = 0
	}
	r.server.StartWorker(activities.ByName(&activities.Activities{
		Kube: client, Catalog: catalog, Providers: map[string]provider.Provider{r.Request.Provider: r.cloud.Provider(r.carry)}, Clock: clock.RealClock{},
		PollInterval: r.PollInterval, StallAfter: 5 * time.Minute, LateWriteLimit: lateWriteLimit,
		MinFreePercent: 10, Pace: observed.Estimates{CopyRate: 100 << 20, MachineTime: upgrade.Duration(time.Minute)},
	}))
}

func (r *run) onStart(attempt *temporal.Attempt) {
	r.latest = attempt
	r.note("start", "%s: %s  (%s)", attempt.Activity, attempt.Summary, attempt.ID)
	if attempt.Number > 1 {
		return
	}
	r.started[""]++
	r.started[attempt.Activity]++
	for _, incident := range r.Incidents {
		if name := incident.During; (name == "" || name == attempt.Activity) && r.started[name] == incident.Nth {
			r.timeline.After(incident.Delay, func() {
				if !r.calm {
					r.strike(incident)
				}
			})
		}
	}
}

// onResult reads an activity's result as the history has it.
func (r *run) onResult(attempt *temporal.Attempt, result json.RawMessage, err error) {
	if err != nil {
		r.note("end", "%v  (%s)", err, attempt.ID)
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
	if len(outcome.Value) < 2000 && json.Unmarshal(outcome.Value, &verdict) == nil && verdict.Proof != nil { // most values are of other types
		r.ending.Proofs = append(r.ending.Proofs, *verdict.Proof)
		r.note("proof", "%s: %s", verdict.Proof.Subject, verdict.Proof.Evidence)
	}
	r.readNamed(outcome.Value)
	if verdict.Refused != "" {
		r.note("refused", "%s", verdict.Refused)
	}
	for _, blocker := range outcome.Wait.Blockers {
		r.ending.Blockers = append(r.ending.Blockers, blocker)
		r.note("blocked", "%s: %s: %s  (%s)", blocker.Reason, blocker.Subject, blocker.Message, attempt.ID)
		if reason := upgrade.Reason(blocker.Reason); !slices.Contains(r.outcome.Blocked, reason) {
			r.outcome.Blocked = append(r.outcome.Blocked, reason)
		}
	}
	if outcome.Done {
		r.person.stirredAt = time.Now()
	}
}

func (r *run) onOrder(order cloud.Order) {
	if order.Verb != cloud.Add {
		r.effect.Machine, r.effect.Wipes, r.orderedAt[order.Node] = order.Node, order.Verb == cloud.Remove, r.effect.DecidedAt
	}
}

func (r *run) onFact(fact kubernetes.Fact) {
	if fact.By != kubernetes.Decant {
		return
	}
	switch fact.Kind {
	case kubernetes.MachineStopped, kubernetes.MachineDestroyed:
		r.note("cloud", "%s: %s", fact.Kind, fact.Machine.Name)
		r.judgeMachine(fact.Machine.Name, fact.Kind == kubernetes.MachineDestroyed, r.orderedAt[fact.Machine.Name])
	case kubernetes.ClaimDeleted, kubernetes.PodEvicted, kubernetes.PodDeleted, kubernetes.PodForced, kubernetes.NodeDeleted, kubernetes.LockDeleted:
		r.effect.Unpinned = fact.Preconditions.UID == nil
	default:
	}
}

// judgeMachine lays at Decant's door what comes of a machine's going down on its word.
func (r *run) judgeMachine(name string, wipes bool, decidedAt time.Time) {
	truth := r.truth()
	r.judge(check.Effect{Before: truth, After: truth, DecidedAt: decidedAt, At: time.Now(), Machine: name, Wipes: wipes})
}

func (r *run) judge(effect check.Effect) { r.report(func() { r.checker.Judge(effect) }) }

// report puts into the trace whatever a judgement finds.
func (r *run) report(judge func()) {
	known := len(r.checker.Violations)
	judge()
	for _, violation := range r.checker.Violations[known:] {
		r.note("VIOLATION", "%s", violation)
	}
}

func (r *run) note(kind, format string, args ...any) {
	r.outcome.Trace = append(r.outcome.Trace, fmt.Sprintf("%9.3fs %-8s %s", time.Since(r.began).Seconds(), kind, fmt.Sprintf(format, args...)))
}
