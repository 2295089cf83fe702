package e2e

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/internal/report"
	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

func (r *runner) report(arguments ...string) (made report.Report) {
	r.t.Helper()
	require.NoError(r.t, json.Unmarshal([]byte(r.decant(0, append([]string{"report", id, "-o", "json"}, arguments...)...).stdout.String()), &made))
	return made
}

// The replacement broker has no machine until the end, so Decant causes everything that the simulator copies before
// then.
func TestAReportNeedsNoWorkerAndAgreesWithTheLab(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4, PlainNodes: 1, PlainMaxUnavailable: lab.NoPDB}).withShortStallAfter()
	worker := r.startWorker()
	disk, movedBefore := r.diskUID("broker-0"), r.Redpanda.BytesMoved()
	r.Redpanda.PauseMoves()
	r.start("--nodes", "plain-0,old-0", "--canary", "1")

	r.awaitBlocker(upgrade.ReasonStalled, "no progress")
	r.Redpanda.ResumeMoves()
	r.awaitHandover("old-0")
	moved := r.Redpanda.BytesMoved() - movedBefore
	require.Zero(t, worker.stop(syscall.SIGTERM))

	running := r.report()
	assert.Equal(t, upgrade.PhaseRunning, running.Outcome)
	assert.InEpsilon(t, moved, int64(running.Copying.Copied), 0.05)
	assert.True(t, running.Copying.Estimated)

	worker, api := r.startWorkerWithAPI()
	r.decant(0, "node-done", id)
	r.awaitPhase(upgrade.PhaseAwaitingApproval)
	r.post(api+"/v1/upgrades/"+id+"/approve", "", http.Header{})
	r.awaitHandover("plain-0")
	r.shell(`temporal workflow signal --workflow-id ` + id + ` --name node-done --input '{"by": "` + staticName + `"}'`)
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
	require.Zero(t, worker.stop(syscall.SIGTERM))

	file := filepath.Join(t.TempDir(), "report.html")
	ended := r.report("--html", file)
	assert.Equal(t, upgrade.PhaseSucceeded, ended.Outcome)
	assert.NotEqual(t, disk, r.diskUID("broker-0"))
	require.Len(t, ended.DeletedDisks, 1)
	assert.Equal(t, disk, ended.DeletedDisks[0].PVCs[0].UID)
	assert.Equal(t, report.ResultDeleted, ended.DeletedDisks[0].Result)
	assert.Len(t, ended.Machines, 2)
	page, err := os.ReadFile(file)
	require.NoError(t, err)
	assert.Contains(t, string(page), disk)

	assert.Regexp(t, `(?s)^Upgrade test: succeeded.*no progress.*\[stalled\]`+
		`.*\(command line\) \[not verified\] started the run`+
		`.*line 1 \(static token\) \[verified\] approved`+
		`.*line 1 \(static token\) \[not verified\] said that plain-0 was upgraded`+
		`.*streaming/broker-0, id 0, on old-0 \(datadir-broker-0\): deleted\s+Proof, read at`, r.decant(0, "report", id).stdout.String())
	assert.Contains(t, r.decant(2, "report", id+".node.old-0").stderr.String(), "run `decant report test`")
	assert.Contains(t, r.decant(2, "report", "tset").stderr.String(), "no such upgrade")
	assert.Contains(t, r.decant(2, "report", id, "--html", filepath.Join(file, "page.html")).stderr.String(), "not a directory")
}

// requireProofOfEachDisk requires that the report lists count deleted disks, each with its proof.
func (r *runner) requireProofOfEachDisk(count int) {
	r.t.Helper()
	disks := r.report().DeletedDisks
	require.Len(r.t, disks, count)
	for _, disk := range disks {
		assert.Equal(r.t, report.ResultDeleted, disk.Result, disk.Subject)
		assert.NotNil(r.t, disk.Proof, disk.Subject)
	}
}

// The StatefulSet itself deletes the surge broker's PVC.
func TestAReportListsAPVCThatAScaleDownDeleted(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{SpareNodes: 1})
	r.shell(`kubectl -n streaming patch statefulset broker -p '{"spec": {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}}'`)
	r.startWorker()
	r.start("--nodes", "old-0", "--provider", "lab")
	r.awaitPhase(upgrade.PhaseSucceeded)
	r.requireCleanAudit()
	r.requireProofOfEachDisk(2)
}
