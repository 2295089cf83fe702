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
	everyRun(t, func(t *testing.T, r record) {
		recorded := func(activities ...string) (proofs []upgrade.Proof) {
			for _, run := range r.collect().children {
				for _, activity := range activities {
					for _, payload := range resultsOf(run, activity) {
						var result struct {
							Value struct{ Proof *upgrade.Proof }
						}
						if require.NoError(t, json.Unmarshal(payload.GetData(), &result)); result.Value.Proof != nil {
							proofs, found[activity] = append(proofs, *result.Value.Proof), found[activity]+1
						}
					}
				}
			}
			return proofs
		}
		report := r.report()
		assert.ElementsMatch(t, recorded("DeleteClaims"), proofsOf(report.Disks))
		assert.ElementsMatch(t, recorded("GiveUpMachine", "OfferMachine"), proofsOf(report.Machines))
		// A ghost's removal can be called off, or cut short, after its proof.
		removed := proofsOf(slices.DeleteFunc(slices.Clone(report.Members), func(l Loss) bool { return !l.GivenUp() }))
		forced, ghosts := recorded("StopMembers"), recorded("ForgetGhost")
		assert.Subset(t, removed, forced)
		assert.Subset(t, slices.Concat(forced, recorded("DecommissionGhost"), ghosts), removed)
		assert.GreaterOrEqual(t, len(removed), len(forced)+len(ghosts))

		text, page := report.Text(), html.UnescapeString(pageOf(t, report))
		for _, disk := range slices.DeleteFunc(slices.Clone(report.Disks), func(l Loss) bool { return l.Proof == nil }) {
			assert.Equal(t, FateDeleted, disk.Fate)
			assert.Contains(t, disk.Proof.Subject, disk.Claims[0].UID)
			assert.Contains(t, text, disk.Proof.Evidence)
		}
		for _, proof := range append(proofsOf(slices.Concat(report.Disks, report.Machines)), removed...) {
			assert.Contains(t, page, proof.Evidence)
		}
	})
	assert.Len(t, found, 6, "the saved runs no longer have each kind of proof: %v", found)
}

func TestWhatHasNoRecordedResultIsUnknown(t *testing.T) {
	r := saved(t, "move-with-surge")

	report := r.endedAt(r.calls("DeleteClaims")[0].From, termination).report()
	require.Len(t, report.Disks, 1)
	assert.Equal(t, FateUnknown, report.Disks[0].Fate)
	assert.Equal(t, figure{"Disks deleted", "0", "1 more with no recorded result", true}, report.diskFigure())
	assert.Contains(t, pageOf(t, report), "may or may not have taken effect")

	report = r.until(r.calls("GiveUpMachine")[0].From).report()
	require.Len(t, report.Machines, 1)
	assert.Equal(t, FateUnknown, report.Machines[0].Fate)

	report = r.until(r.calls("AwaitRemoval")[0].From).report()
	assert.Equal(t, FateGivenUp, report.Machines[0].Fate, "it was not seen to go")
	assert.Equal(t, FateRemoved, r.report().Machines[0].Fate)
}

func TestADeletionWhoseProofWasLostSaysSo(t *testing.T) {
	report := saved(t, "abort-before").withResult("DeleteClaims", `{"done":true}`).report()
	assert.Equal(t, figure{"Disks deleted", "1", "1 with no proof on record", true}, report.diskFigure())
	assert.Regexp(t, `(?s)No proof is on record.*Read before, at .*once its pod had stopped: \w`, report.Text())
}

func TestKeptDisksAreNotListed(t *testing.T) {
	r := saved(t, "move-with-surge")
	assert.Empty(t, r.until(r.calls("AwaitOut")[0].From).report().Disks, "its pod has stopped, and no more")
}

// step is a call that a test makes up. A nil value leaves it unanswered.
func step(t *testing.T, activity string, input, value any) *call {
	c := &call{activity: activity, payloads: &decoder{}, input: nth(payloadsOf(t, input), 0), done: value != nil}
	if c.done {
		c.result = nth(payloadsOf(t, activities.Outcome[any]{Done: true, Value: value}), 0)
	}
	return c
}

func TestTheFateOfADisk(t *testing.T) {
	claimed := model.Member{Pod: "broker-0", DiskAction: upgrade.FateMove, Storage: model.StorageLocalPVC, PVCs: []model.PVC{{Name: "data", UID: "1"}}}
	ephemeral := model.Member{Pod: "broker-0", DiskAction: upgrade.FateMove, Storage: model.StorageEmptyDir, PodUID: "2"}
	proven, refused := activities.Verdict{Proof: &upgrade.Proof{Evidence: "it is empty", ReadAt: time.Now()}}, activities.Verdict{Refused: "it has a new topic"}
	stop := activities.Stop{Members: []model.Member{ephemeral}}
	withPod := activities.Verdict{WithPod: activities.PodProofs{claimed.String(): {Evidence: "it was empty before"}}}
	unanswered := step(t, "DeleteClaims", claimed, nil)
	for name, test := range map[string]struct {
		calls []*call
		fate  Fate
		says  string
	}{
		"refused":                        {[]*call{step(t, "DeleteClaims", claimed, refused)}, FateKept, "failed 1 time, last because: it has a new topic"},
		"refused, and proven next time":  {[]*call{step(t, "AwaitOut", claimed, refused), step(t, "DeleteClaims", claimed, proven)}, FateDeleted, "it is empty"},
		"unanswered, and refused":        {[]*call{unanswered, step(t, "DeleteClaims", claimed, refused)}, FateUnknown, "no result"},
		"unanswered, and voided":         {[]*call{unanswered, step(t, "Recall", activities.RecommissionInput{Member: claimed, MayBeDeleting: true}, false)}, FateKept, "called off"},
		"unanswered, and past recall":    {[]*call{unanswered, step(t, "Recall", activities.RecommissionInput{Member: claimed, MayBeDeleting: true}, true)}, FateUnknown, "no result"},
		"deleted, and asked for again":   {[]*call{step(t, "DeleteClaims", claimed, proven), unanswered}, FateDeleted, "it is empty"},
		"an emptyDir that may be gone":   {[]*call{step(t, "StopMembers", stop, nil)}, FateUnknown, "no result"},
		"an emptyDir with its own proof": {[]*call{step(t, "StopMembers", stop, withPod), step(t, "AwaitOut", ephemeral, proven)}, FateDeleted, "it was empty before"},
		"left to its StatefulSet":        {[]*call{step(t, "ScaleAway", claimed, withPod)}, FateUnknown, "no result"},
		"deleted by its StatefulSet":     {[]*call{step(t, "ScaleAway", claimed, withPod), step(t, "DeleteClaims", claimed, activities.Verdict{})}, FateDeleted, "it was empty before"},
		"refused between two claims":     {[]*call{step(t, "DeleteClaims", claimed, activities.Verdict{Refused: "late", Proof: proven.Proof})}, FateUnknown, "Some of its claims"},
		"an emptyDir":                    {[]*call{step(t, "StopMembers", stop, activities.Verdict{}), step(t, "AwaitOut", ephemeral, proven)}, FateDeleted, "it is empty"},
	} {
		t.Run(name, func(t *testing.T) {
			disks, _, _ := lossesOf(&board{}, test.calls, nil)
			require.Len(t, disks, 1)
			assert.Equal(t, test.fate, disks[0].Fate)
			assert.Contains(t, disks[0].remarks()[0], test.says)
		})
	}
}

func TestADiskBearsTheIDThatItsProofNames(t *testing.T) {
	proven := activities.Verdict{Proof: &upgrade.Proof{Evidence: "it is empty"}}
	report := saved(t, "abort-after").report()
	for shown, member := range map[string]model.Member{
		"broker-4, id 3, on":   {Pod: "broker-4", ID: 3},
		"broker-1, id 0, on":   {Pod: "broker-1", ID: 0},
		"controller-0 on":      {Pod: "controller-0", VoterOnly: true},
		"unlisted-broker-0 on": {Pod: "unlisted-broker-0", Unregistered: true},
	} {
		member.Node, member.PVCs = "old-0", []model.PVC{{Name: "data", UID: "1"}}
		report.Disks, _, _ = lossesOf(&board{}, []*call{step(t, "DeleteClaims", member, proven)}, nil)
		assert.Contains(t, report.Text(), shown)
		assert.Contains(t, strings.ReplaceAll(pageOf(t, report), "</b>", ""), shown)
	}
}

func TestAMachineThatAnotherUpgradeEmptied(t *testing.T) {
	holding := activities.HookedMachine{DrainTarget: activities.DrainTarget{Machine: model.Machine{Node: "old-0"}}}
	proof := &upgrade.Proof{Evidence: "upgrade other has cordoned the node"}
	_, machines, _ := lossesOf(&board{}, []*call{step(t, "ReleaseIfEmptied", holding, nil), step(t, "ReleaseIfEmptied", holding, proof)}, nil)
	assert.Equal(t, []Loss{{Subject: "old-0", Fate: FateReleased, Proof: proof}}, machines)
}
