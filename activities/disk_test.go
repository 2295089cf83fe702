package activities

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clocktesting "k8s.io/utils/clock/testing"

	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/model"
)

// A cluster that has lost its quorum answers nothing, and it may be missing the voter that was stopped with the broker.
func TestAProofThatKeepsFailingRestartsAStoppedVoter(t *testing.T) {
	silence := errors.New("no leader")
	for name, c := range map[string]struct {
		member     model.Member
		voterOn    string
		err        error
		atOnce     bool
		eventually bool
	}{
		"a voter that cannot be proven":           {member: model.Member{VoterOnly: true}, eventually: true},
		"a broker beside a voter, with no answer": {voterOn: "old-0", err: silence, eventually: true},
		"a broker beside a voter, not empty":      {voterOn: "old-0", atOnce: true, eventually: true},
		"a broker with no voter on its node":      {voterOn: "old-1", err: silence},
		"a broker that has received a replica":    {atOnce: true, eventually: true},
	} {
		t.Run(name, func(t *testing.T) {
			clock := clocktesting.NewFakeClock(time.Now())
			c.member.Node = "old-0"
			grace := electionGrace{a: &Activities{Clock: clock}, member: c.member, waveMembers: []model.WaveMember{{Node: c.voterOn, IsVoter: true}}}
			refused := func() bool {
				verdict, err := grace.refuseOrWait("why", c.err)
				return err == nil && verdict.Refusal != ""
			}
			require.Equal(t, c.atOnce, refused())
			clock.Step(2 * errorGracePeriod)
			require.Equal(t, c.eventually, refused())
		})
	}
}

func TestOnlyAReplacementPodThatCannotStartIsDeleted(t *testing.T) {
	member := model.Member{Cluster: model.ClusterRef{Namespace: streaming}, Pod: "broker-0", Node: "old-0", PVCs: []model.PVC{{Name: "data", UID: "old"}}}
	newPVC := corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: streaming, Name: "data", UID: "new"}}
	for name, c := range map[string]struct {
		node    string
		pvcs    []corev1.PersistentVolumeClaim
		deleted bool
		tiedTo  string
	}{
		"it has no PVC":                              {deleted: true},
		"it has a new PVC":                           {pvcs: []corev1.PersistentVolumeClaim{newPVC}},
		"it has found a node":                        {node: "old-1"},
		"a webhook tied it to the old volume's node": {pvcs: []corev1.PersistentVolumeClaim{newPVC}, tiedTo: "old-0", deleted: true},
		"a webhook tied it to the new volume's node": {pvcs: []corev1.PersistentVolumeClaim{newPVC}, tiedTo: "new-0"},
	} {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: streaming, Name: member.Pod}, Spec: corev1.PodSpec{NodeName: c.node}}
		if c.tiedTo != "" {
			pod.Spec.Affinity = &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{
				NodeSelectorTerms: []corev1.NodeSelectorTerm{{MatchExpressions: []corev1.NodeSelectorRequirement{{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{c.tiedTo}}}}},
			}}}
		}
		a := newActivities(t, &pod)
		_, err := a.deleteStuckPod(t.Context(), inventory.Objects{Pods: []corev1.Pod{pod}, PVCs: c.pvcs}, member)
		require.NoError(t, err)
		left, err := a.Kube.Pods(t.Context(), streaming)
		require.NoError(t, err)
		require.Equal(t, c.deleted, len(left) == 0, name)
	}
}
