package report

import (
	"encoding/json"
	"html"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/activities"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/upgrade"
)

func proofsOf(list []Loss) (proofs []upgrade.Proof) {
	for _, loss := range list {
		if loss.Proof != nil {
			proofs = append(proofs, *loss.Proof)
		}
	}
	return proofs
}

func TestEveryProofThatWasActedOnIsInTheReport(t *testing.T) {
	found := map[string]int{}
	forEachRun(t, func(t *testing.T, r recording) {
		recorded := func(activities ...string) (proofs []upgrade.Proof) {
			for _, run := range r.collect().children {
				for _, activity := range activities {
					for _, payload := range resultsOf(run, activity) {
						var result struct {
							Value struct{ Proof *upgrade.Proof }
						}
						require.NoError(t, json.Unmarshal(payload.GetData(), &result))
						if result.Value.Proof != nil {
							proofs, found[activity] = append(proofs, *result.Value.Proof), found[activity]+1
						}
					}
				}
			}
			return proofs
		}
		report := r.report()
		assert.ElementsMatch(t, recorded("DeleteClaims"), proofsOf(report.DeletedDisks))
		assert.ElementsMatch(t, recorded("GiveUpMachine", "OfferMachine"), proofsOf(report.Machines))
		// The removal of a ghost broker can be cancelled or interrupted after its proof was read.
		removed := proofsOf(slices.DeleteFunc(slices.Clone(report.RemovedMembers), func(l Loss) bool { return !l.tookEffect() }))
		forced, ghosts := recorded("StopMembers"), recorded("ForgetGhost")
		assert.Subset(t, removed, forced)
		assert.Subset(t, slices.Concat(forced, recorded("DecommissionGhost"), ghosts), removed)
		assert.GreaterOrEqual(t, len(removed), len(forced)+len(ghosts))

		text, page := report.Text(), html.UnescapeString(pageOf(t, report))
		for _, disk := range slices.DeleteFunc(slices.Clone(report.DeletedDisks), func(l Loss) bool { return l.Proof == nil }) {
			assert.Equal(t, ResultDeleted, disk.Result)
			assert.Contains(t, disk.Proof.Subject, disk.PVCs[0].UID)
			assert.Contains(t, text, disk.Proof.Evidence)
		}
		for _, proof := range append(proofsOf(slices.Concat(report.DeletedDisks, report.Machines)), removed...) {
			assert.Contains(t, page, proof.Evidence)
		}
	})
	assert.Len(t, found, 6, "the saved runs no longer have each kind of proof: %v", found)
}

func TestAnAttemptWithoutARecordedResultIsUnknown(t *testing.T) {
	r := openRecording(t, "move-with-surge")

	report := r.endedAt(r.calls("DeleteClaims")[0].From, termination).report()
	require.Len(t, report.DeletedDisks, 1)
	assert.Equal(t, ResultUnknown, report.DeletedDisks[0].Result)
	assert.Equal(t, figure{"Disks deleted", "0", "1 more with no recorded result", true}, report.diskFigure())
	assert.Contains(t, pageOf(t, report), "may or may not have taken effect")

	report = r.until(r.calls("GiveUpMachine")[0].From).report()
	require.Len(t, report.Machines, 1)
	assert.Equal(t, ResultUnknown, report.Machines[0].Result)

	report = r.until(r.calls("AwaitRemoval")[0].From).report()
	assert.Equal(t, ResultRequested, report.Machines[0].Result, "it was not seen to go")
	assert.Equal(t, ResultRemoved, r.report().Machines[0].Result)
}

func TestADeletionWhoseProofWasLostSaysSo(t *testing.T) {
	report := openRecording(t, "abort-before").withResult("DeleteClaims", `{"done":true}`).report()
	assert.Equal(t, figure{"Disks deleted", "1", "1 with no proof on record", true}, report.diskFigure())
	assert.Regexp(t, `(?s)No proof is on record.*An earlier proof was read at .*after the pod had stopped: \w`, report.Text())
}

func TestKeptDisksAreNotListed(t *testing.T) {
	r := openRecording(t, "move-with-surge")
	assert.Empty(t, r.until(r.calls("AwaitOut")[0].From).report().DeletedDisks, "the pod has stopped, but nothing was deleted")
}

// fakeCall builds an activity call that returned value. A nil value means that the call has no result.
func fakeCall(t *testing.T, activity string, input, value any) *activityCall {
	c := &activityCall{activity: activity, payloads: &decoder{}, input: payloadAt(payloadsOf(t, input), 0), done: value != nil}
	if c.done {
		c.result = payloadAt(payloadsOf(t, activities.Outcome[any]{Done: true, Value: value}), 0)
	}
	return c
}

func TestDiskResults(t *testing.T) {
	withPVC := model.Member{Pod: "broker-0", DiskAction: upgrade.FateMove, Storage: model.StorageLocalPVC, PVCs: []model.PVC{{Name: "data", UID: "1"}}}
	ephemeral := model.Member{Pod: "broker-0", DiskAction: upgrade.FateMove, Storage: model.StorageEmptyDir, PodUID: "2"}
	proven, refused := activities.Verdict{Proof: &upgrade.Proof{Evidence: "it is empty", ReadAt: time.Now()}}, activities.Verdict{Refusal: "it has a new topic"}
	stop := activities.MemberStop{Members: []model.Member{ephemeral}}
	podProof := activities.Verdict{PodProofs: activities.PodProofs{withPVC.String(): {Evidence: "it was empty before"}}}
	unanswered := fakeCall(t, "DeleteClaims", withPVC, nil)
	for name, test := range map[string]struct {
		calls  []*activityCall
		result Result
		says   string
	}{
		"refused":                         {[]*activityCall{fakeCall(t, "DeleteClaims", withPVC, refused)}, ResultKept, "failed 1 time. The last reason was: it has a new topic"},
		"refused, and proven next time":   {[]*activityCall{fakeCall(t, "AwaitOut", withPVC, refused), fakeCall(t, "DeleteClaims", withPVC, proven)}, ResultDeleted, "it is empty"},
		"unanswered, and refused":         {[]*activityCall{unanswered, fakeCall(t, "DeleteClaims", withPVC, refused)}, ResultUnknown, "no result"},
		"unanswered, and fenced":          {[]*activityCall{unanswered, fakeCall(t, "Recall", activities.RecommissionInput{Member: withPVC, WipeBegun: true}, false)}, ResultKept, "was cancelled"},
		"unanswered, and fenced too late": {[]*activityCall{unanswered, fakeCall(t, "Recall", activities.RecommissionInput{Member: withPVC, WipeBegun: true}, true)}, ResultUnknown, "no result"},
		"deleted, and asked for again":    {[]*activityCall{fakeCall(t, "DeleteClaims", withPVC, proven), unanswered}, ResultDeleted, "it is empty"},
		"an emptyDir that may be gone":    {[]*activityCall{fakeCall(t, "StopMembers", stop, nil)}, ResultUnknown, "no result"},
		"an emptyDir with its own proof":  {[]*activityCall{fakeCall(t, "StopMembers", stop, podProof), fakeCall(t, "AwaitOut", ephemeral, proven)}, ResultDeleted, "it was empty before"},
		"left to its StatefulSet":         {[]*activityCall{fakeCall(t, "ScaleAway", withPVC, podProof)}, ResultUnknown, "no result"},
		"deleted by its StatefulSet":      {[]*activityCall{fakeCall(t, "ScaleAway", withPVC, podProof), fakeCall(t, "DeleteClaims", withPVC, activities.Verdict{})}, ResultDeleted, "it was empty before"},
		"refused between two PVCs":        {[]*activityCall{fakeCall(t, "DeleteClaims", withPVC, activities.Verdict{Refusal: "late", Proof: proven.Proof})}, ResultUnknown, "Some of the PVCs"},
		"an emptyDir":                     {[]*activityCall{fakeCall(t, "StopMembers", stop, activities.Verdict{}), fakeCall(t, "AwaitOut", ephemeral, proven)}, ResultDeleted, "it is empty"},
	} {
		t.Run(name, func(t *testing.T) {
			disks, _, _ := lossesOf(&rootRecord{}, test.calls, nil)
			require.Len(t, disks, 1)
			assert.Equal(t, test.result, disks[0].Result)
			assert.Contains(t, disks[0].remarks()[0], test.says)
		})
	}
}

func TestADiskShowsTheBrokerIDThatItsProofNames(t *testing.T) {
	proven := activities.Verdict{Proof: &upgrade.Proof{Evidence: "it is empty"}}
	report := openRecording(t, "abort-after").report()
	for shown, member := range map[string]model.Member{
		"broker-4, id 3, on":   {Pod: "broker-4", ID: 3},
		"broker-1, id 0, on":   {Pod: "broker-1", ID: 0},
		"controller-0 on":      {Pod: "controller-0", VoterOnly: true},
		"unlisted-broker-0 on": {Pod: "unlisted-broker-0", IDUnknown: true},
	} {
		member.Node, member.PVCs = "old-0", []model.PVC{{Name: "data", UID: "1"}}
		report.DeletedDisks, _, _ = lossesOf(&rootRecord{}, []*activityCall{fakeCall(t, "DeleteClaims", member, proven)}, nil)
		assert.Contains(t, report.Text(), shown)
		assert.Contains(t, strings.ReplaceAll(pageOf(t, report), "</b>", ""), shown)
	}
}

func TestAMachineThatAnotherUpgradeEmptied(t *testing.T) {
	hooked := activities.HookedMachine{DrainTarget: activities.DrainTarget{Machine: model.Machine{Node: "old-0"}}}
	proof := &upgrade.Proof{Evidence: "upgrade other has cordoned the node"}
	_, machines, _ := lossesOf(&rootRecord{}, []*activityCall{fakeCall(t, "ReleaseIfEmptied", hooked, nil), fakeCall(t, "ReleaseIfEmptied", hooked, proof)}, nil)
	assert.Equal(t, []Loss{{Subject: "old-0", Result: ResultReleased, Proof: proof}}, machines)
}
