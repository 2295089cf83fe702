package e2e

// These tests check the lab itself: an auditor that misses a loss, or a lab
// that leaks processes, would make every other test here worthless.

import (
	"bytes"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/twmb/franz-go/pkg/kadm"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
)

func TestLabAuditorCatchesLossesOnKafka(t *testing.T) {
	l := startLab(t, lab.Options{System: lab.Kafka})
	before := auditOf(t, l)
	require.Empty(t, before.Violations)
	assert.Positive(t, before.AckedRecords)
	assert.Zero(t, before.FailedWrites)
	assert.Positive(t, before.BytesStored)
	assert.Zero(t, before.BytesMoved)

	deletePVCWithData(t, l)

	// Truncating the auditor's topic is a loss that only reading back can find.
	client, err := l.KafkaClient()
	require.NoError(t, err)
	defer client.Close()
	admin := kadm.NewClient(client)
	ends, err := admin.ListEndOffsets(t.Context(), audit.Topic)
	require.NoError(t, err)
	deleted, err := admin.DeleteRecords(t.Context(), ends.Offsets())
	require.NoError(t, err)
	require.NoError(t, deleted.Error())
	after := auditOf(t, l)
	assert.True(t, after.Violated(audit.RecordsLost), "violations: %v", after.Violations)
	assert.GreaterOrEqual(t, after.LostRecords, before.AckedRecords)
}

func TestLabAuditorCatchesLossesOnRedpanda(t *testing.T) {
	l := startLab(t, lab.Options{System: lab.Redpanda})
	before := auditOf(t, l)
	require.Empty(t, before.Violations)
	assert.Positive(t, before.BytesStored)

	deletePVCWithData(t, l)

	require.NoError(t, l.RemoveNode(t.Context(), "old-1"))
	report := auditOf(t, l)
	assert.True(t, report.Violated(audit.DiskErased), "violations: %v", report.Violations)
	assert.False(t, report.Violated(audit.BelowMinimum), "two brokers of three are a majority")

	require.NoError(t, l.StopNode(t.Context(), "old-2"))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		report, err := l.Audit(t.Context())
		require.NoError(c, err)
		assert.True(c, report.Violated(audit.BelowMinimum), "violations: %v", report.Violations)
	}, time.Minute, 100*time.Millisecond)
}

func auditOf(t *testing.T, l *lab.Lab) audit.Report {
	t.Helper()
	report, err := l.Audit(t.Context())
	require.NoError(t, err)
	return report
}

func deletePVCWithData(t *testing.T, l *lab.Lab) {
	t.Helper()
	require.NoError(t, l.Client.CoreV1().PersistentVolumeClaims(lab.Namespace).Delete(t.Context(), "datadir-broker-0", metav1.DeleteOptions{}))
	report := auditOf(t, l)
	require.Len(t, report.Violations, 1)
	assert.Equal(t, audit.PVCDeleted, report.Violations[0].Rule)
	assert.Contains(t, report.Violations[0].Message, "datadir-broker-0")
}

// shellWithEnvFile runs a command as a user would, after sourcing the lab's env file.
func shellWithEnvFile(t *testing.T, dir, command string) string {
	t.Helper()
	cmd := exec.Command("sh", "-c", `. "$0/env" && `+command, dir)
	cmd.Env = []string{"PATH=/usr/bin:/bin", "HOME=" + t.TempDir()}
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	return string(bytes.TrimSpace(output))
}

// processesIn lists the processes that work in a lab's folder, as all its children do.
func processesIn(t *testing.T, dir string) (found []string) {
	links, err := filepath.Glob("/proc/[0-9]*/cwd")
	assert.NoError(t, err)
	for _, link := range links {
		if cwd, err := os.Readlink(link); err == nil && strings.HasPrefix(cwd, dir+"/") {
			found = append(found, filepath.Dir(link))
		}
	}
	return found
}

func daemonPID(t *testing.T, dir string) int {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(dir, "daemon.json"))
	require.NoError(t, err)
	var daemon struct{ PID int }
	require.NoError(t, json.Unmarshal(content, &daemon))
	require.Positive(t, daemon.PID)
	return daemon.PID
}
