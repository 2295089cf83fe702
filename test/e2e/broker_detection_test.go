package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/upgrade"
)

var clustersEntry = regexp.MustCompile("`(clusters: [^`\n]*)`")

// The lab has no brokers, so nothing answers in these pods. Each pod must block the plan, whatever the request allows.
func TestBrokersThatDecantCannotConnectToBlockThePlan(t *testing.T) {
	base := newRunnerWithoutBrokers(t, lab.Options{PlainNodes: 3})
	base.ensureRelease() // its files must outlast each subtest
	allowAll := []string{"--selector", "pool=old", "--max-unavailable", "3", "--allow-local-data-loss", "--allow-empty-dir-loss", "--allow-bare-pods"}
	for _, c := range []struct{ name, cluster, system, manifest string }{
		{"Confluent's cp-kafka chart", "confluent", "kafka", `
kind: StatefulSet
apiVersion: apps/v1
metadata: {name: confluent-cp-kafka}
spec:
  selector: {matchLabels: {app: cp-kafka}}
  template:
    metadata: {labels: {app: cp-kafka, release: confluent}}
    spec:
      nodeSelector: {pool: old}
      containers: [{name: cp-kafka-broker, image: confluentinc/cp-kafka, ports: [{name: kafka, containerPort: 9092}], volumeMounts: [{name: logs, mountPath: /logs}]}]
  volumeClaimTemplates: [{metadata: {name: logs}, spec: {storageClassName: network, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`},
		{"Redpanda's v1 operator", "vectorized", "redpanda", `
kind: StatefulSet
apiVersion: apps/v1
metadata: {name: vectorized}
spec:
  selector: {matchLabels: {app.kubernetes.io/instance: vectorized}}
  template:
    metadata: {labels: {app.kubernetes.io/name: redpanda, app.kubernetes.io/instance: vectorized, app.kubernetes.io/component: redpanda}}
    spec:
      nodeSelector: {pool: old}
      containers: [{name: redpanda, image: redpandadata/redpanda, ports: [{name: admin, containerPort: 9644}], volumeMounts: [{name: datadir, mountPath: /var/lib/redpanda/data}]}]
  volumeClaimTemplates: [{metadata: {name: datadir}, spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]`},
		{"an operator's pod without a StatefulSet", "banzai", "kafka", `
kind: PersistentVolumeClaim
apiVersion: v1
metadata: {name: banzai-0-storage}
spec: {storageClassName: local, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
kind: Pod
apiVersion: v1
metadata: {name: banzai-0-r5t2k, labels: {app: kafka, kafka_cr: banzai, brokerId: "0"}}
spec:
  nodeSelector: {pool: old}
  containers: [{name: kafka, image: registry.example.com/log, ports: [{name: tcp-internal, containerPort: 29092}], volumeMounts: [{name: disk, mountPath: /logs}]}]
  volumes: [{name: disk, persistentVolumeClaim: {claimName: banzai-0-storage}}]`},
		{"a broker on an emptyDir", "volatile", "kafka", `
kind: StatefulSet
apiVersion: apps/v1
metadata: {name: volatile}
spec:
  serviceName: volatile
  selector: {matchLabels: {team: data}}
  template:
    metadata: {labels: {team: data}}
    spec:
      nodeSelector: {pool: old}
      containers: [{name: broker, image: apache/kafka, ports: [{containerPort: 9092}], volumeMounts: [{name: data, mountPath: /var/lib/kafka/data}]}]
      volumes: [{name: data, emptyDir: {}}]`},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := base.withEnv()
			r.t = t
			r.shell("kubectl -n streaming apply -f " + r.tempFile(c.manifest))
			r.shell("until kubectl -n streaming get pods | grep -q '^" + c.cluster + ".* Running'; do sleep 0.2; done")
			subject := "streaming/" + c.cluster
			own := func(blocker upgrade.Blocker) bool {
				return blocker.Subject == subject && blocker.Reason == upgrade.ReasonUnreachable
			}

			for _, disk := range []string{"move", "keep"} {
				plan := r.plan(3, append([]string{"--disk", disk, "--provider", "lab-reboot"}, allowAll...)...)
				require.True(t, slices.ContainsFunc(plan.Blockers, own), "%s: %v", disk, plan.Blockers)
				assert.True(t, slices.ContainsFunc(plan.Nodes, func(node upgrade.NodePlan) bool {
					return slices.ContainsFunc(node.Members(), func(member upgrade.BrokerPlan) bool { return member.Cluster == subject && member.System == c.system })
				}), "the plan names the pod as a broker")
			}

			// The entries are taken from what the terminal shows.
			var entries []string
			for _, match := range clustersEntry.FindAllStringSubmatch(r.decant(3, append([]string{"plan"}, allowAll...)...).stdout.String(), -1) {
				if strings.Contains(match[1], "{name: "+c.cluster+",") {
					entries = append(entries, match[1])
				}
			}
			require.Len(t, entries, 2)
			assert.Contains(t, entries[0], "system: "+c.system+", port: ")
			assert.True(t, slices.ContainsFunc(r.withConfig(entries[0]).plan(3, allowAll...).Blockers, own))
			r.withConfig(entries[1]).plan(0, append([]string{"--disk", "keep", "--provider", "lab-reboot"}, allowAll...)...)
			r.shell("kubectl -n streaming delete statefulsets,pods,pvc --all --cascade=foreground --grace-period=1")
		})
	}
}
