package plan_test

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/decant/decant/internal/plan"
	"github.com/decant/decant/internal/plan/plantest"
	"github.com/decant/decant/upgrade"
)

func addPodWithImage(w *plantest.World, name, node, image string, arguments ...string) *corev1.Pod {
	pod := w.AddPod(name, node, "ReplicaSet")
	pod.Spec.Containers[0] = corev1.Container{Image: image, Args: arguments}
	return pod
}

// addTemporalComponent labels a pod as Temporal's chart and its operator both do.
func addTemporalComponent(w *plantest.World, component, node, image string) *corev1.Pod {
	pod := addPodWithImage(w, "prod-"+component, node, image)
	pod.Labels = map[string]string{"app.kubernetes.io/part-of": "temporal", "app.kubernetes.io/name": "prod", "app.kubernetes.io/component": component}
	return pod
}

func addTemporalService(w *plantest.World, service, node string) *corev1.Pod {
	pod := addTemporalComponent(w, service, node, "registry.example.com/hardened:1.31.2")
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "SERVICES", Value: service}}
	return pod
}

func TestThePlanWarnsWhereTemporalItselfRuns(t *testing.T) {
	const (
		server        = "Temporal itself runs on these nodes: "
		isDevelopment = "development server runs on these nodes, with its state in memory or on the node: streaming/dev on old-0."
		onLocalDisk   = "database that may be Temporal's keeps its data on these nodes: "
		onNetworkDisk = "database that may be Temporal's runs on these nodes, on a network disk: streaming/db on old-0."
	)
	image := func(image string, arguments ...string) func(*plantest.World) {
		return func(w *plantest.World) { addPodWithImage(w, "dev", "old-0", image, arguments...) }
	}
	developmentOn := func(volume corev1.PersistentVolumeSpec, flags ...string) func(*plantest.World) {
		return func(w *plantest.World) {
			plantest.Mount(addPodWithImage(w, "dev", "old-0", "temporalio/temporal:1.7.0", append([]string{"server", "start-dev"}, flags...)...), "data", w.AddPVC("data", volume))
		}
	}
	// database puts a database on old-0, and a Temporal server on another node.
	database := func(image string, change func(*plantest.World, *corev1.Pod)) func(*plantest.World) {
		return func(w *plantest.World) {
			addTemporalService(w, "history", "new-0")
			change(w, addPodWithImage(w, "db", "old-0", image))
		}
	}
	on := func(volume corev1.PersistentVolumeSpec) func(*plantest.World, *corev1.Pod) {
		return func(w *plantest.World, pod *corev1.Pod) {
			plantest.Mount(pod, "scratch", plantest.EmptyDir)
			plantest.Mount(pod, "data", w.AddPVC("data", volume))
		}
	}
	for name, c := range map[string]struct {
		arrange func(*plantest.World)
		want    string
	}{
		"the chart's or the operator's, under any image": {func(w *plantest.World) { addTemporalService(w, "history", "old-0") }, server + "streaming/prod-history on old-0."},
		"the server's image, with no labels":             {image("temporalio/server:1.31.2"), server + "streaming/dev on old-0."},
		"the same from a mirror, by digest":              {image("mirror.example.com:5000/hub/temporalio/auto-setup:1.29@sha256:00"), server},
		"on another node":                                {func(w *plantest.World) { addTemporalService(w, "history", "new-0") }, ""},
		"a pod that has ended":                           {func(w *plantest.World) { addTemporalService(w, "history", "old-0").Status.Phase = corev1.PodFailed }, ""},
		"the web UI":                                     {func(w *plantest.World) { addTemporalComponent(w, "web", "old-0", "temporalio/ui:2.52.0") }, ""},
		"the tools": {func(w *plantest.World) {
			addTemporalComponent(w, "admintools", "old-0", "temporalio/admin-tools:1.31.2")
		}, ""},
		"an application's worker, labelled alike": {func(w *plantest.World) { addTemporalComponent(w, "worker", "old-0", "shop/temporal-worker:1") }, ""},
		"another image whose name ends alike":     {image("nottemporalio/server"), ""},
		"Temporal's command line":                 {image("temporalio/temporal", "workflow", "list"), ""},
		"another program's start-dev":             {image("keycloak/keycloak", "start-dev"), ""},

		"the development server":              {image("temporalio/temporal", "server", "start-dev", "--ip", "0.0.0.0"), isDevelopment},
		"the same in a script":                {image("temporalio/admin-tools", "sh", "-c", "exec temporal server start-dev"), isDevelopment},
		"the same with a file on the node":    {developmentOn(plantest.LocalVolume("old-0"), "-f", "/data/db"), isDevelopment},
		"the same with a disk but no file":    {developmentOn(plantest.NetworkVolume()), isDevelopment},
		"the same with a file on the network": {developmentOn(plantest.NetworkVolume(), "--db-filename=/data/db"), server},

		"a database on a local disk":            {database("postgres:16", on(plantest.LocalVolume("old-0"))), onLocalDisk + "streaming/db on old-0."},
		"a database on an unknown kind of disk": {database("ghcr.io/zalando/spilo-17:4.0", on(plantest.CSIVolume("other"))), onLocalDisk},
		"a database with no PVC":                {database("cassandra:3.11.3", func(_ *plantest.World, pod *corev1.Pod) { plantest.Mount(pod, "data", plantest.EmptyDir) }), onLocalDisk},
		"a database on a network disk":          {database("ghcr.io/cloudnative-pg/postgresql:17", on(plantest.NetworkVolume())), onNetworkDisk},
		"a database elsewhere, by name":         {database("mysql:8", func(_ *plantest.World, pod *corev1.Pod) { pod.Namespace, pod.Name = "data", "temporal-0" }), onLocalDisk + "data/temporal-0"},
		"somebody else's database":              {database("mysql:8", func(_ *plantest.World, pod *corev1.Pod) { pod.Namespace = "shop" }), ""},
		"a database on another node":            {database("mysql:8", func(_ *plantest.World, pod *corev1.Pod) { pod.Spec.NodeName = "new-0" }), ""},
		"a database's backup":                   {database("postgres:16", func(_ *plantest.World, pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" }), ""},
		"a database's exporter":                 {database("prometheuscommunity/postgres-exporter", on(plantest.NetworkVolume())), ""},
		"a database without a Temporal":         {func(w *plantest.World) { addPodWithImage(w, "temporal-db", "old-0", "postgres:16") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := plantest.ThreeBrokers()
			c.arrange(w)
			notes := plan.TemporalNotes(w.Objects, sets.New("old-0"))
			if c.want == "" {
				require.Empty(t, notes)
				return
			}
			require.Len(t, notes, 1)
			require.Contains(t, notes[0], c.want)
		})
	}
}

func TestTheTemporalWarningChangesNothingElseInAPlan(t *testing.T) {
	w := plantest.ThreeBrokers()
	pod := addPodWithImage(w, "server", "old-0", "shop")
	before := w.Plan("old-0")
	pod.Spec.Containers[0].Image = "temporalio/server"
	after := w.Plan("old-0")

	warnings := plan.TemporalNotes(w.Objects, sets.New("old-0"))
	require.Len(t, warnings, 1)
	require.Equal(t, slices.Concat(warnings, before.Notes), after.Notes)
	after.Notes = before.Notes
	require.Equal(t, before, after, "everything else is the same, including the fingerprint and the blockers")

	w.Request.Expect = &upgrade.Expect{Labels: map[string]string{corev1.LabelHostname: "old-0"}}
	require.NotContains(t, w.Plan("old-0", "old-1").Notes, warnings[0], "a node that is skipped keeps its pods")
}

func TestTheTemporalWarningIsBounded(t *testing.T) {
	w, upgraded := plantest.ThreeBrokers(), sets.New[string]()
	for i := range 5000 {
		node := fmt.Sprint("node-", i)
		upgraded.Insert(node)
		addPodWithImage(w, "server-"+node, node, "temporalio/server")
		addPodWithImage(w, "db-"+node, node, "postgres")
	}
	notes := plan.TemporalNotes(w.Objects, upgraded)
	require.Len(t, notes, 2)
	for _, note := range notes {
		require.Contains(t, note, "and 4992 more")
		require.Less(t, len(note), 1000)
	}
}
