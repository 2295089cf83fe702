package kube_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clienttesting "k8s.io/client-go/testing"
	"pgregory.net/rapid"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
)

// steps are the calls that an upgrade makes on its one node, by name.
func steps(t *testing.T, client *kube.Client, owner kube.Owner) map[string]func() error {
	ctx := t.Context()
	return map[string]func() error{
		"lock": func() error {
			return client.LockNodes(ctx, owner, []string{machine.Node, "vanished"}, nil)
		},
		"cordon waiting":    func() error { return client.SetCordonOnWaitingNodes(ctx, owner, true) },
		"uncordon waiting":  func() error { return client.SetCordonOnWaitingNodes(ctx, owner, false) },
		"cordon":            func() error { return errOf(client.Cordon(ctx, owner, machine)) },
		"stop":              func() error { return client.SetStage(ctx, owner, machine, kube.StageStopping) },
		"request removal":   func() error { return client.SetStage(ctx, owner, machine, kube.StageRemovalRequested) },
		"postpone":          func() error { return client.Postpone(ctx, owner, machine.Node, false) },
		"postpone cordoned": func() error { return client.Postpone(ctx, owner, machine.Node, true) },
		"uncordon":          func() error { return client.Uncordon(ctx, owner, machine.Node) },
		"begin rollback":    func() error { return errOf(client.KeepCordonIfRemovalRequested(ctx, owner, machine.Node)) },
		"release":           func() error { return client.ReleaseNodes(ctx, owner) },
	}
}

func TestWhatALateOrRepeatedStepDoes(t *testing.T) {
	removalRequested := []string{"cordon", "request removal"}
	for name, c := range map[string]struct {
		before            []string
		step              string
		refused, cordoned bool
		stage             kube.Stage
	}{
		"a waiting node is cordoned":                          {step: "cordon waiting", cordoned: true, stage: kube.StageWaiting},
		"a waiting node is uncordoned":                        {before: []string{"cordon waiting"}, step: "uncordon waiting", stage: kube.StageWaiting},
		"a node in progress keeps its cordon":                 {before: []string{"cordon waiting", "cordon"}, step: "uncordon waiting", cordoned: true, stage: kube.StageWorking},
		"a finished node gets no early cordon":                {before: []string{"uncordon"}, step: "cordon waiting", stage: kube.StageDone},
		"locking again keeps the stage":                       {before: removalRequested, step: "lock", cordoned: true, stage: kube.StageRemovalRequested},
		"a cordon undoes an abandoned stop":                   {before: []string{"cordon", "stop"}, step: "cordon", cordoned: true, stage: kube.StageWorking},
		"no cordon after a removal request":                   {before: removalRequested, step: "cordon", refused: true, cordoned: true, stage: kube.StageRemovalRequested},
		"no stop after a removal request":                     {before: removalRequested, step: "stop", cordoned: true, stage: kube.StageRemovalRequested},
		"a finished node is not cordoned":                     {before: []string{"cordon", "uncordon"}, step: "cordon", refused: true, stage: kube.StageDone},
		"no removal request for a waiting node":               {before: []string{"cordon waiting"}, step: "request removal", refused: true, cordoned: true, stage: kube.StageWaiting},
		"no removal request after a rollback began":           {before: []string{"cordon", "begin rollback"}, step: "request removal", refused: true, cordoned: true, stage: kube.StageDone},
		"a postponed node is uncordoned":                      {before: []string{"cordon"}, step: "postpone", stage: kube.StageWaiting},
		"a postponed node can keep its cordon":                {before: []string{"cordon"}, step: "postpone cordoned", cordoned: true, stage: kube.StageWaiting},
		"a rollback keeps the cordon after a removal request": {before: []string{"cordon", "request removal", "begin rollback"}, step: "release", cordoned: true},
		"a rollback uncordons any other node":                 {before: []string{"cordon", "begin rollback"}, step: "release"},
		"a released node is not changed":                      {before: []string{"cordon", "release"}, step: "postpone cordoned"},
	} {
		t.Run(name, func(t *testing.T) {
			client, _ := newClient(newNode(machine.Node))
			do := steps(t, client, us)
			for _, step := range append([]string{"lock"}, c.before...) {
				require.NoError(t, do[step](), step)
			}
			for range 2 {
				if err := do[c.step](); c.refused {
					require.ErrorAs(t, err, new(*kube.InterferenceError))
				} else {
					require.NoError(t, err)
				}
				node := readNode(t, client, machine.Node)
				require.Equal(t, c.stage, us.StageOf(node))
				require.Equal(t, c.cordoned, node.Spec.Unschedulable)
			}
		})
	}
}

func TestStepsInAnyOrderLeaveANodeAsItWasFound(t *testing.T) {
	names := []string{"lock", "cordon waiting", "uncordon waiting", "cordon", "stop", "request removal", "postpone", "postpone cordoned", "uncordon", "release"}
	rapid.Check(t, func(r *rapid.T) {
		before := newNode(machine.Node)
		before.Spec.Unschedulable = rapid.Bool().Draw(r, "cordoned by somebody else")
		client, _ := newClient(before)
		do, other := steps(t, client, us), steps(t, client, sameID)
		for _, name := range append([]string{"lock"}, rapid.SliceOfN(rapid.SampledFrom(names), 0, 8).Draw(r, "steps")...) {
			_ = do[name]() // a step that is out of order fails, which is expected
			ours := readNode(t, client, machine.Node)
			require.True(r, ours.Spec.Unschedulable || !before.Spec.Unschedulable, "%s lifted their cordon", name)
			if us.HasLocked(ours) {
				_ = other[rapid.SampledFrom(names).Draw(r, "the other upgrade's step")]()
				require.Equal(r, ours, readNode(t, client, machine.Node))
			}
		}
		require.NoError(r, do["release"]())
		require.Equal(r, before, readNode(t, client, machine.Node))
	})
}

func TestNotReadyNodesListsOnlyTheOwnersNodes(t *testing.T) {
	ready, upgraded := newNode("ready"), newNode("upgraded")
	ready.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}
	upgraded.Labels = map[string]string{corev1.LabelTopologyZone: "a"}
	client, _ := newClient(ready, upgraded, newNode("waiting"), newNode("theirs"), newNode("nobodys"))
	require.NoError(t, client.LockNodes(t.Context(), them, []string{"theirs"}, nil))
	down, err := client.NotReadyNodes(t.Context(), us)
	require.NoError(t, err)
	require.Empty(t, down)

	require.NoError(t, client.LockNodes(t.Context(), us, []string{"ready", "waiting"}, []string{"upgraded"}))
	down, err = client.NotReadyNodes(t.Context(), us)
	require.NoError(t, err)
	require.ElementsMatch(t, []model.PoolNode{{Name: "upgraded", Rack: "a"}, {Name: "waiting"}}, down)
}

func TestMissingPermissionsNamesOnlyWhatTheUpgradeNeeds(t *testing.T) {
	client, api := newClient()
	api.PrependReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		asked := review.Spec.ResourceAttributes
		review.Status.Allowed = asked.Subresource == "" && (asked.Verb != "delete" || asked.Resource == "pods" || asked.Resource == "configmaps")
		return true, review, nil
	})
	denied, err := client.MissingPermissions(t.Context(), kube.Needs{BrokerNamespaces: []string{namespace}})
	require.NoError(t, err)
	assert.Equal(t, []string{"create pods/eviction"}, denied)

	denied, err = client.MissingPermissions(t.Context(), kube.Needs{
		DeletesNodes: true, DeletesBrokerDisks: true, BrokerNamespaces: []string{namespace, namespace}, Extra: []kube.Permission{{Verb: "delete", Resource: "jobs", Namespace: "ops"}},
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"delete jobs in ops", "create pods/eviction", "delete nodes", "delete persistentvolumeclaims in streaming"}, denied)

	failWith(api, "create", conflict)
	_, err = client.MissingPermissions(t.Context(), kube.Needs{})
	assert.Error(t, err, "an error does not count as permission")
}

func TestLeftoversAreListedByRun(t *testing.T) {
	foreign := newNode("foreign")
	foreign.Spec.Unschedulable = true
	client, api := newClient(newNode(machine.Node), foreign, newNode("added"), newNode("theirs"), newNode("untouched"), newSet(3))
	do := steps(t, client, us)
	for _, step := range []string{"lock", "cordon", "request removal"} {
		require.NoError(t, do[step]())
	}
	require.NoError(t, client.LockNodes(t.Context(), us, []string{"foreign"}, nil))
	require.NoError(t, do["cordon waiting"]())
	require.NoError(t, client.LockNode(t.Context(), us, "added", kube.StageAdded))
	require.NoError(t, client.Scale(t.Context(), us, namespace, "broker", 3, 5))
	require.NoError(t, client.LockCluster(t.Context(), us, cluster))
	require.NoError(t, client.LockNodes(t.Context(), them, []string{"theirs"}, nil))

	runs, err := client.Leftovers(t.Context())
	require.NoError(t, err)
	require.Len(t, runs, 2)
	ours := runs[0]
	assert.Equal(t, us, kube.Owner(ours.Run))
	assert.ElementsMatch(t, []string{"added", "foreign", machine.Node}, ours.Nodes)
	assert.Equal(t, []string{machine.Node}, ours.Cordoned)
	assert.Equal(t, []string{machine.Node}, ours.RemovalRequested)
	assert.Equal(t, []string{"added"}, ours.Added)
	assert.Equal(t, []string{"streaming/broker-3", "streaming/broker-4"}, ours.SurgeBrokers)
	assert.Equal(t, []model.ClusterRef{cluster}, ours.Locks)
	assert.Equal(t, []string{"theirs"}, runs[1].Nodes)

	rebooted := readNode(t, client, machine.Node)
	rebooted.Status.NodeInfo.BootID = "second"
	require.NoError(t, api.Tracker().Update(corev1.SchemeGroupVersion.WithResource("nodes"), rebooted, ""))
	runs, err = client.Leftovers(t.Context())
	require.NoError(t, err)
	assert.Empty(t, runs[0].RemovalRequested, "the machine is back")
	assert.Len(t, runs[0].InProgress, 1)
}
