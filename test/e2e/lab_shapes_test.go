package e2e

// These tests check the lab's Redpanda shapes without Decant. Each must be as strict as the installation that it
// imitates.

import (
	"context"
	"regexp"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/test/lab"
	"github.com/decant/decant/test/lab/audit"
	"github.com/decant/decant/test/lab/outside"
	"github.com/decant/decant/test/lab/redpanda"
)

func TestAnAddedRedpandaPodNeedsItsAddressesAndItsService(t *testing.T) {
	b := manualLab{startLab(t, lab.Options{System: lab.Redpanda, Shape: lab.RedpandaLoadBalancer, SpareNodes: 1, OutsideRetries: 2 * time.Second}), t}
	before := auditOf(t, b.Lab)
	require.Empty(t, before.Violations)
	require.Positive(t, before.Outside.Acked)

	b.scale(lab.RedpandaRelease, 4)
	b.awaitLog("redpanda-3", "has no port")
	secrets := b.Client.CoreV1().Secrets(lab.Namespace)
	secret, err := secrets.Get(t.Context(), "redpanda-configurator", metav1.GetOptions{})
	require.NoError(t, err)
	secret.Data["configurator.sh"] = regexp.MustCompile(`(?m)^\w+\+=.*$`).ReplaceAll(secret.Data["configurator.sh"], []byte("$0\n$0"))
	_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	require.NoError(t, err)

	// The init containers have run, so only a new pod reads the new script.
	crashes := func() int32 { return b.podNamed("redpanda-3").Status.ContainerStatuses[0].RestartCount }
	b.await("a status", func(context.Context) bool { return len(b.podNamed("redpanda-3").Status.ContainerStatuses) > 0 })
	atTheChange := crashes()
	b.await("two more crashes", func(context.Context) bool { return crashes() >= atTheChange+2 })
	require.Len(t, b.Redpanda.Members(), 3)
	require.NoError(t, b.Client.CoreV1().Pods(lab.Namespace).Delete(t.Context(), "redpanda-3", metav1.DeleteOptions{}))

	report := b.awaitViolation(audit.Unreachable)
	assert.Contains(t, report.Violations[0].Message, "redpanda-3.brokers.example.com:31092")
	assert.Positive(t, report.FailedWrites)

	b.copyService("lb-redpanda-2", "lb-redpanda-3", func(service *corev1.Service) {
		service.Spec.Selector[appsv1.StatefulSetPodNameLabel] = "redpanda-3"
		service.Annotations = map[string]string{outside.HostnameAnnotation: "redpanda-3." + lab.OutsideDomain}
	})
	members := b.Redpanda.Members()
	added := members[slices.IndexFunc(members, func(member redpanda.Member) bool { return member.Pod == "redpanda-3" })]
	b.await("the broker to be reachable", func(ctx context.Context) bool {
		return b.Redpanda.CheckOutsideAddress(ctx, added.ID, b.Outside.Dial) == nil
	})
}
