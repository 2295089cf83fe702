package provider_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/internal/provider"
	"github.com/decant/decant/upgrade"
)

func TestDrainDeadline(t *testing.T) {
	onEKS := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"eks.amazonaws.com/nodegroup": "old"}}}
	assert.Nil(t, provider.DrainDeadline(&corev1.Node{}, plantest.Noon, 0))
	assert.Equal(t, &upgrade.Deadline{At: plantest.Noon.Add(15 * time.Minute), Of: "EKS's limit of 15m0s on a drain"}, provider.DrainDeadline(onEKS, plantest.Noon, 0))
	assert.Equal(t, plantest.Noon.Add(time.Hour), provider.DrainDeadline(onEKS, plantest.Noon, time.Hour).At)
}
