package e2e

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

// manifestCommands returns the shell commands that apply a manifest and delete it again.
func (r *runner) manifestCommands(text string) (apply, remove string) {
	file := r.tempFile(text)
	return "kubectl -n streaming apply -f " + file, "kubectl -n streaming delete --cascade=foreground -f " + file
}

func policyAgainst(operation, resource, expression, message string) string {
	return `
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: refusal}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [` + operation + `], resources: [` + resource + `]}]}
  validations: [{expression: "` + expression + `", message: ` + message + `}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: refusal}
spec: {policyName: refusal, validationActions: [Deny]}`
}

const crashingNeighbour = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: exporter}
spec:
  replicas: 2
  selector: {matchLabels: {app: exporter}}
  template:
    metadata: {labels: {app: exporter}}
    spec:
      nodeSelector: {kubernetes.io/hostname: old-0}
      containers: [{name: exporter, image: exporter, command: [lab, fail]}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: exporter}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: exporter}}}`

const brokerAutoscaler = `
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: sizer}
spec: {minReplicas: 4, maxReplicas: 4, scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: broker}}`

const finishedJob = `
apiVersion: batch/v1
kind: Job
metadata: {name: disk-report}
spec:
  template:
    spec:
      restartPolicy: Never
      containers: [{name: report, image: report, command: [lab, succeed], volumeMounts: [{name: disk, mountPath: /disk}]}]
      volumes: [{name: disk, persistentVolumeClaim: {claimName: datadir-broker-0}}]`

// patchTemplate returns a shell command that patches the brokers' pod template without restarting any pod.
func patchTemplate(patch string) string {
	return `kubectl -n streaming patch statefulset broker --type json -p '[{"op":"add","path":"/spec/updateStrategy","value":{"type":"OnDelete"}},` + patch + `]'`
}

// awaitPlan plans repeatedly until accept returns true, because a policy or a controller takes a moment to take effect.
func (r *runner) awaitPlan(what string, accept func(upgrade.Plan) bool, arguments ...string) (plan upgrade.Plan) {
	r.t.Helper()
	defer func() {
		if r.t.Failed() {
			r.t.Log(plan.Blockers, plan.Notes)
		}
	}()
	r.eventually(what, func(context.Context) bool {
		planning := r.spawn(program, append([]string{"plan", "-o", "json"}, arguments...)...)
		planning.wait()
		plan = upgrade.Plan{}
		require.NoError(r.t, json.Unmarshal([]byte(planning.stdout.String()), &plan), "%s", &planning.stderr)
		return accept(plan)
	})
	return plan
}

// The situations run one after another in one lab. Each would leave a broker down if the upgrade began.
func TestThePlanFindsProblemsBeforeABrokerIsStopped(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	r.startWorker()
	keep, move, reboot := []string{"--provider", "lab-reboot", "--disk", "keep"}, []string{"--provider", "lab"}, []string{"--provider", "lab-reboot"}
	commands := func(cause, fix string) [2]string { return [2]string{cause, fix} }
	resources := "/spec/template/spec/containers/0/resources"
	for _, c := range []struct {
		name     string
		commands [2]string
		request  []string
		reason   upgrade.Reason // empty if the plan has only a note
		says     string
	}{
		{"Pod Security refuses the broker's pod", commands("kubectl label namespace streaming pod-security.kubernetes.io/enforce=restricted", "kubectl label namespace streaming pod-security.kubernetes.io/enforce-"),
			keep, upgrade.ReasonAdmission, `violates PodSecurity "restricted:latest"`},
		{"the new pod template fits on no node", commands(patchTemplate(`{"op":"add","path":"`+resources+`","value":{"requests":{"memory":"64Gi"}}}`), patchTemplate(`{"op":"add","path":"`+resources+`","value":{}}`)),
			keep, upgrade.ReasonNowhereToSchedule, "requests 64Gi of memory"},
		{"a ConfigMap of the template has gone", commands(patchTemplate(`{"op":"add","path":"/spec/template/spec/containers/0/envFrom","value":[{"configMapRef":{"name":"tuning"}}]}`),
			patchTemplate(`{"op":"remove","path":"/spec/template/spec/containers/0/envFrom"}`)), keep, upgrade.ReasonLayout, "ConfigMap tuning"},
		{"a policy refuses the PVC's deletion", commands(r.manifestCommands(policyAgainst("DELETE", "persistentvolumeclaims", "false", "claims are kept"))), move, upgrade.ReasonAdmission, "claims are kept"},
		{"a policy refuses evictions", commands(r.manifestCommands(policyAgainst("CREATE", "pods/eviction", "false", "nothing is evicted"))), keep, upgrade.ReasonEviction, "nothing is evicted"},
		{"a policy depends on the requesting user", commands(r.manifestCommands(policyAgainst("CREATE", "pods", "request.userInfo.username.startsWith('system:kube')", "only controllers create pods"))),
			keep, "", "depends on who asks"},
		{"an autoscaler controls the replicas", commands(r.manifestCommands(brokerAutoscaler)), []string{"--provider", "lab", "--surge", "1"}, upgrade.ReasonSurge, "HorizontalPodAutoscaler sizer"},
		{"a finalizer keeps the PVC", commands(`kubectl -n streaming patch pvc datadir-broker-0 --type json -p '[{"op":"add","path":"/metadata/finalizers/-","value":"example.com/backup"}]'`,
			`kubectl -n streaming patch pvc datadir-broker-0 --type json -p '[{"op":"remove","path":"/metadata/finalizers/1"}]'`), move, upgrade.ReasonVolume, "example.com/backup"},
		{"a crash-looping pod's PDB blocks the drain", commands(r.manifestCommands(crashingNeighbour)), reboot, upgrade.ReasonEviction, "streaming/exporter-"},
	} {
		t.Log(c.name)
		request := append([]string{"--nodes", "old-0"}, c.request...)
		r.shell(c.commands[0])
		r.awaitPlan(c.name, func(plan upgrade.Plan) bool {
			if c.reason == "" {
				return !plan.Blocked() && strings.Contains(strings.Join(plan.Notes, " "), c.says)
			}
			return slices.ContainsFunc(plan.Blockers, func(b upgrade.Blocker) bool {
				return b.Reason == c.reason && strings.Contains(b.String(), c.says) && b.Fix != ""
			})
		}, request...)
		r.shell(c.commands[1])
		r.awaitPlan("the end of "+c.name, func(plan upgrade.Plan) bool {
			return !plan.Blocked() && !strings.Contains(strings.Join(plan.Notes, " "), "ehears") && !strings.Contains(strings.Join(plan.Notes, " "), c.says)
		}, request...)
	}
	assert.Empty(t, r.Redpanda.Writes())
	assert.Empty(t, r.leftovers())

	config, _ := r.logIn()
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "real"}, Spec: corev1.PodSpec{Containers: []corev1.Container{{Name: "any", Image: "any"}}}}
	_, err := kubernetes.NewForConfigOrDie(config).CoreV1().Pods(lab.Namespace).Create(r.ctx, pod, metav1.CreateOptions{})
	assert.ErrorContains(t, err, "Decant may create pods and PVCs only as a dry run")
}

func TestAFinishedJobThatMountsThePVCDoesNotBlockItsDeletion(t *testing.T) {
	r := newRedpandaRunner(t, lab.Options{Brokers: 4})
	apply, _ := r.manifestCommands(finishedJob)
	r.shell(apply + " && kubectl -n streaming wait --for=condition=complete job/disk-report")
	r.startWorker()
	assert.Contains(t, strings.Join(r.plan(0, "--nodes", "old-0").Notes, " "), "Pod streaming/disk-report-")
	r.start("--nodes", "old-0", "--provider", "lab-reboot")
	r.awaitCleanEnd(upgrade.PhaseSucceeded)
}
