package plan

import (
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/decant/decant/upgrade"
)

func (w *world) addImage(name, node, image string, arguments ...string) *corev1.Pod {
	pod := w.addPod(name, node, "ReplicaSet")
	pod.Spec.Containers[0] = corev1.Container{Image: image, Args: arguments}
	return pod
}

// addTemporalPart labels a pod as Temporal's chart and its operator both do.
func (w *world) addTemporalPart(component, node, image string) *corev1.Pod {
	pod := w.addImage("prod-"+component, node, image)
	pod.Labels = map[string]string{"app.kubernetes.io/part-of": "temporal", "app.kubernetes.io/name": "prod", "app.kubernetes.io/component": component}
	return pod
}

func (w *world) addTemporalService(service, node string) *corev1.Pod {
	pod := w.addTemporalPart(service, node, "registry.example.com/hardened:1.31.2")
	pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "SERVICES", Value: service}}
	return pod
}

func TestThePlanWarnsWhereTemporalItselfRuns(t *testing.T) {
	const (
		server      = "Temporal itself runs on these nodes: "
		development = "development server runs on these nodes, with its state in memory or on the node: streaming/dev on old-0."
		tied        = "database keeps its data on these nodes: "
		mobile      = "database runs on these nodes, on a network disk: streaming/db on old-0."
	)
	image := func(image string, arguments ...string) func(*world) {
		return func(w *world) { w.addImage("dev", "old-0", image, arguments...) }
	}
	developmentOn := func(volume corev1.PersistentVolumeSpec, flags ...string) func(*world) {
		return func(w *world) {
			mount(w.addImage("dev", "old-0", "temporalio/temporal:1.7.0", append([]string{"server", "start-dev"}, flags...)...), "data", w.addClaim("data", volume))
		}
	}
	// database is on the node, and its Temporal is not.
	database := func(image string, change func(*world, *corev1.Pod)) func(*world) {
		return func(w *world) {
			w.addTemporalService("history", "new-0")
			change(w, w.addImage("db", "old-0", image))
		}
	}
	on := func(volume corev1.PersistentVolumeSpec) func(*world, *corev1.Pod) {
		return func(w *world, pod *corev1.Pod) {
			mount(pod, "scratch", emptyDir)
			mount(pod, "data", w.addClaim("data", volume))
		}
	}
	for name, c := range map[string]struct {
		arrange func(*world)
		says    string
	}{
		"the chart's or the operator's, under any image": {func(w *world) { w.addTemporalService("history", "old-0") }, server + "streaming/prod-history on old-0."},
		"the server's image, with no labels":             {image("temporalio/server:1.31.2"), server + "streaming/dev on old-0."},
		"the same from a mirror, by digest":              {image("mirror.example.com:5000/hub/temporalio/auto-setup:1.29@sha256:00"), server},
		"on another node":                                {func(w *world) { w.addTemporalService("history", "new-0") }, ""},
		"a pod that has ended":                           {func(w *world) { w.addTemporalService("history", "old-0").Status.Phase = corev1.PodFailed }, ""},
		"the web UI":                                     {func(w *world) { w.addTemporalPart("web", "old-0", "temporalio/ui:2.52.0") }, ""},
		"the tools":                                      {func(w *world) { w.addTemporalPart("admintools", "old-0", "temporalio/admin-tools:1.31.2") }, ""},
		"an application's worker, labelled alike":        {func(w *world) { w.addTemporalPart("worker", "old-0", "shop/temporal-worker:1") }, ""},
		"another image whose name ends alike":            {image("nottemporalio/server"), ""},
		"Temporal's command line":                        {image("temporalio/temporal", "workflow", "list"), ""},
		"another program's start-dev":                    {image("keycloak/keycloak", "start-dev"), ""},

		"the development server":              {image("temporalio/temporal", "server", "start-dev", "--ip", "0.0.0.0"), development},
		"the same in a script":                {image("temporalio/admin-tools", "sh", "-c", "exec temporal server start-dev"), development},
		"the same with a file on the node":    {developmentOn(localVolume("old-0"), "-f", "/data/db"), development},
		"the same with a disk but no file":    {developmentOn(networkVolume()), development},
		"the same with a file on the network": {developmentOn(networkVolume(), "--db-filename=/data/db"), server},

		"a database on a local disk":    {database("postgres:16", on(localVolume("old-0"))), tied + "streaming/db on old-0."},
		"a database of an unknown disk": {database("ghcr.io/zalando/spilo-17:4.0", on(csiVolume("other"))), tied},
		"a database with no claim":      {database("cassandra:3.11.3", func(_ *world, pod *corev1.Pod) { mount(pod, "data", emptyDir) }), tied},
		"a database on a network disk":  {database("ghcr.io/cloudnative-pg/postgresql:17", on(networkVolume())), mobile},
		"a database elsewhere, by name": {database("mysql:8", func(_ *world, pod *corev1.Pod) { pod.Namespace, pod.Name = "data", "temporal-0" }), tied + "data/temporal-0"},
		"somebody else's database":      {database("mysql:8", func(_ *world, pod *corev1.Pod) { pod.Namespace = "shop" }), ""},
		"a database on another node":    {database("mysql:8", func(_ *world, pod *corev1.Pod) { pod.Spec.NodeName = "new-0" }), ""},
		"a database's backup":           {database("postgres:16", func(_ *world, pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "Job" }), ""},
		"a database's exporter":         {database("prometheuscommunity/postgres-exporter", on(networkVolume())), ""},
		"a database without a Temporal": {func(w *world) { w.addImage("temporal-db", "old-0", "postgres:16") }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			w := threeBrokers()
			c.arrange(w)
			notes := w.TemporalNotes(setOf([]string{"old-0"}))
			if c.says == "" {
				require.Empty(t, notes)
				return
			}
			require.Len(t, notes, 1)
			require.Contains(t, notes[0], c.says)
		})
	}
}

func TestTheWarningOfTemporalChangesNothingElseInAPlan(t *testing.T) {
	w := threeBrokers()
	pod := w.addImage("server", "old-0", "shop")
	before := w.plan("old-0")
	pod.Spec.Containers[0].Image = "temporalio/server"
	after := w.plan("old-0")

	warnings := w.TemporalNotes(setOf([]string{"old-0"}))
	require.Len(t, warnings, 1)
	require.Equal(t, slices.Concat(warnings, before.Notes), after.Notes)
	after.Notes = before.Notes
	require.Equal(t, before, after, "the fingerprint and the blockers among the rest")

	w.request.Expect = &upgrade.Expect{Labels: map[string]string{corev1.LabelHostname: "old-0"}}
	require.NotContains(t, w.plan("old-0", "old-1").Notes, warnings[0], "a node that is skipped keeps its pods")
}

func TestTheWarningOfTemporalIsBounded(t *testing.T) {
	w, upgraded := threeBrokers(), map[string]bool{}
	for i := range mostNodes {
		node := fmt.Sprint("node-", i)
		upgraded[node] = true
		w.addImage("server-"+node, node, "temporalio/server")
		w.addImage("db-"+node, node, "postgres")
	}
	notes := w.TemporalNotes(upgraded)
	require.Len(t, notes, 2)
	for _, note := range notes {
		require.Contains(t, note, "and 4992 more")
		require.Less(t, len(note), 1000)
	}
}
