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
		"cordon early":  func() error { return client.CordonWaiting(ctx, owner, true) },
		"open early":    func() error { return client.CordonWaiting(ctx, owner, false) },
		"cordon":        func() error { return errOf(client.Cordon(ctx, owner, machine)) },
		"stop":          func() error { return client.SetStage(ctx, owner, machine, kube.StageStopping) },
		"give up":       func() error { return client.SetStage(ctx, owner, machine, kube.StageRemovalRequested) },
		"postpone":      func() error { return client.Postpone(ctx, owner, machine.Node, false) },
		"postpone shut": func() error { return client.Postpone(ctx, owner, machine.Node, true) },
		"finish":        func() error { return client.Uncordon(ctx, owner, machine.Node) },
		"leave cordon":  func() error { return errOf(client.KeepCordonIfRemovalRequested(ctx, owner, machine.Node)) },
		"release":       func() error { return client.ReleaseNodes(ctx, owner) },
	}
}

func TestWhatALateOrRepeatedStepDoes(t *testing.T) {
	requested := []string{"cordon", "give up"}
	for name, c := range map[string]struct {
		before            []string
		step              string
		refused, cordoned bool
		stage             kube.Stage
	}{
		"an early cordon":                    {step: "cordon early", cordoned: true, stage: kube.StageWaiting},
		"it is lifted":                       {before: []string{"cordon early"}, step: "open early", stage: kube.StageWaiting},
		"but not from a node in work":        {before: []string{"cordon early", "cordon"}, step: "open early", cordoned: true, stage: kube.StageWorking},
		"nor laid on a finished one":         {before: []string{"finish"}, step: "cordon early", stage: kube.StageDone},
		"a lock sets no node back":           {before: requested, step: "lock", cordoned: true, stage: kube.StageRemovalRequested},
		"a stop in vain is taken back":       {before: []string{"cordon", "stop"}, step: "cordon", cordoned: true, stage: kube.StageWorking},
		"a given-up node is not begun again": {before: requested, step: "cordon", refused: true, cordoned: true, stage: kube.StageRemovalRequested},
		"nor stopped again":                  {before: requested, step: "stop", cordoned: true, stage: kube.StageRemovalRequested},
		"a finished node is not cordoned":    {before: []string{"cordon", "finish"}, step: "cordon", refused: true, stage: kube.StageDone},
		"a waiting node is not given up":     {before: []string{"cordon early"}, step: "give up", refused: true, cordoned: true, stage: kube.StageWaiting},
		"nor one that an abort has reached":  {before: []string{"cordon", "leave cordon"}, step: "give up", refused: true, cordoned: true, stage: kube.StageDone},
		"a node is set aside":                {before: []string{"cordon"}, step: "postpone", stage: kube.StageWaiting},
		"it keeps an early cordon":           {before: []string{"cordon"}, step: "postpone shut", cordoned: true, stage: kube.StageWaiting},
		"a given-up node stays closed":       {before: []string{"cordon", "give up", "leave cordon"}, step: "release", cordoned: true},
		"any other is opened":                {before: []string{"cordon", "leave cordon"}, step: "release"},
		"a released node is not marked":      {before: []string{"cordon", "release"}, step: "postpone shut"},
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
	names := []string{"lock", "cordon early", "open early", "cordon", "stop", "give up", "postpone", "postpone shut", "finish", "release"}
	rapid.Check(t, func(r *rapid.T) {
		before := newNode(machine.Node)
		before.Spec.Unschedulable = rapid.Bool().Draw(r, "cordoned by somebody else")
		client, _ := newClient(before)
		do, rival := steps(t, client, us), steps(t, client, namesake)
		for _, name := range append([]string{"lock"}, rapid.SliceOfN(rapid.SampledFrom(names), 0, 8).Draw(r, "steps")...) {
			_ = do[name]() // one that is out of turn is refused
			ours := readNode(t, client, machine.Node)
			require.True(r, ours.Spec.Unschedulable || !before.Spec.Unschedulable, "%s lifted their cordon", name)
			if us.HasLocked(ours) {
				_ = rival[rapid.SampledFrom(names).Draw(r, "the rival's step")]()
				require.Equal(r, ours, readNode(t, client, machine.Node))
			}
		}
		require.NoError(r, do["release"]())
		require.Equal(r, before, readNode(t, client, machine.Node))
	})
}

func TestOnlyOurOwnNodesCountAsDown(t *testing.T) {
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

func TestDeniedNamesOnlyWhatTheUpgradeNeeds(t *testing.T) {
	client, api := newClient()
	api.PrependReactor("create", "selfsubjectaccessreviews", func(action clienttesting.Action) (bool, runtime.Object, error) {
		review := action.(clienttesting.CreateAction).GetObject().(*authorizationv1.SelfSubjectAccessReview)
		asked := review.Spec.ResourceAttributes
		review.Status.Allowed = asked.Subresource == "" && (asked.Verb != "delete" || asked.Resource == "pods" || asked.Resource == "configmaps")
		return true, review, nil
	})
	denied, err := client.MissingPermissions(t.Context(), kube.Needs{Namespaces: []string{namespace}})
	require.NoError(t, err)
	assert.Equal(t, []string{"create pods/eviction"}, denied)

	denied, err = client.MissingPermissions(t.Context(), kube.Needs{
		RemovesNodes: true, MovesData: true, Namespaces: []string{namespace, namespace}, Extra: []kube.Permission{{Verb: "delete", Resource: "jobs", Namespace: "ops"}},
	})
	require.NoError(t, err)
	assert.Equal(t, []string{"delete jobs in ops", "create pods/eviction", "delete nodes", "delete persistentvolumeclaims in streaming"}, denied)

	failWith(api, "create", conflict)
	_, err = client.MissingPermissions(t.Context(), kube.Needs{})
	assert.Error(t, err, "no answer is not a yes")
}

func TestRemainsAreListedByRun(t *testing.T) {
	foreign := newNode("foreign")
	foreign.Spec.Unschedulable = true
	client, api := newClient(newNode(machine.Node), foreign, newNode("added"), newNode("theirs"), newNode("untouched"), newSet(3))
	do := steps(t, client, us)
	for _, step := range []string{"lock", "cordon", "give up"} {
		require.NoError(t, do[step]())
	}
	require.NoError(t, client.LockNodes(t.Context(), us, []string{"foreign"}, nil))
	require.NoError(t, do["cordon early"]())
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
