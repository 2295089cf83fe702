package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/decant/decant/internal/health"
	"github.com/decant/decant/internal/inventory"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/lists"
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

// checkClusters checks every cluster that Decant discovers or that the configuration lists. It also returns the
// permissions that the discovered clusters require.
func (s Setup) checkClusters(ctx context.Context) (checks []Check, needs kube.Needs) {
	checkWithoutSubject := Check{Name: "cluster"}
	switch {
	case s.ConfigErr != nil:
		return []Check{checkWithoutSubject.skip(skippedForConfiguration)}, needs
	case s.Kube == nil:
		return []Check{checkWithoutSubject.skip(skippedForKubernetes)}, needs
	}
	objects, err := withTimeout(ctx, func(ctx context.Context) (inventory.Objects, error) { return s.Kube.Read(ctx, kube.Scope{}) })
	if err != nil {
		return []Check{checkWithoutSubject.fail("cannot look for clusters: "+err.Error(),
			"Grant any missing permissions, or check the API server.")}, needs
	}
	snapshot := observed.Snapshot{Objects: objects, Clusters: s.Catalog.Find(objects.Pods)}
	checks = s.queryAndCheckClusters(ctx, snapshot)
	for _, settings := range s.Clusters {
		if settings.System == membership.NoSystem {
			continue
		}
		ref := model.ClusterRef{Namespace: settings.Namespace, Name: settings.Name, System: settings.System}
		if !slices.ContainsFunc(snapshot.Clusters, func(discovered *observed.DiscoveredCluster) bool { return discovered.Ref.Is(ref) }) {
			checks = append(checks, Check{Name: "cluster", Subject: ref.String()}.fail(
				"the configuration lists this cluster, but no "+ref.System+" broker pod matches it",
				"Correct the entry's namespace, system and selector. "+
					"Without a selector, the entry's name must be the name under which Decant finds the cluster."))
		}
	}
	if len(checks) == 0 {
		return []Check{checkWithoutSubject.warn("no broker cluster was found, so Decant would drain nodes without moving any data",
			"If there are brokers, add their namespace and a selector under clusters in the configuration.")}, needs
	}
	return checks, permissionNeedsOf(snapshot)
}

// permissionNeedsOf returns the permissions that the clusters require. It includes the permission to read a namespace's
// Secrets only if Decant could not query a cluster there. If a query succeeded, Decant either needs no Secret for that
// cluster, or may already read the ones that it needs, perhaps through a grant by name.
func permissionNeedsOf(snapshot observed.Snapshot) kube.Needs {
	needs := kube.Needs{Objects: snapshot.Objects}
	for _, discovered := range snapshot.Clusters {
		needs.BrokerNamespaces = append(needs.BrokerNamespaces, discovered.Ref.Namespace)
		if discovered.Err != nil {
			needs.Extra = lists.AppendNew(needs.Extra, kube.Permission{Verb: "get", Resource: "secrets", Namespace: discovered.Ref.Namespace})
		}
	}
	return needs
}

// queryAndCheckClusters queries the snapshot's clusters, stores their states in the snapshot, and checks each cluster.
// It finishes all the queries before the first check, because pods that were discovered as a cluster of their own may
// turn out to be another cluster's KRaft controllers.
func (s Setup) queryAndCheckClusters(ctx context.Context, snapshot observed.Snapshot) []Check {
	answers := inParallel(snapshot.Clusters, func(discovered *observed.DiscoveredCluster) clusterAnswer {
		beforeQuery := *discovered
		answer, err := withTimeout(ctx, func(ctx context.Context) (clusterAnswer, error) {
			return s.queryCluster(ctx, snapshot.Objects, beforeQuery)
		})
		discovered.State, discovered.Err = answer.state, err
		return answer
	})
	var checks []Check
	for i, discovered := range snapshot.Clusters {
		if discovered.HasOnlyControllers() &&
			(len(snapshot.UnlistedControllers(discovered)) == 0 || snapshot.LikelyClusterOfControllers(discovered) != discovered) {
			discovered.Err = nil // These pods are controllers that belong to another cluster, and get no check of their own.
		} else {
			checks = append(checks, s.checkCluster(ctx, snapshot, discovered, answers[i]))
		}
	}
	return checks
}

func (s Setup) checkCluster(ctx context.Context, snapshot observed.Snapshot, discovered *observed.DiscoveredCluster, answer clusterAnswer) Check {
	check, err := Check{Name: "cluster", Subject: discovered.Ref.String()}, discovered.Err
	if apierrors.IsForbidden(err) {
		return check.fail("cannot connect to the cluster: "+err.Error(),
			"Grant that permission. With the Helm chart, add "+discovered.Ref.Namespace+" to brokerNamespaces.")
	}
	discovered.Err = s.Catalog.Advise(ctx, snapshot, discovered)
	blockers := append(membership.UncountedBrokerBlockers(snapshot, discovered), health.ClusterBlockers(snapshot, discovered)...)
	if len(blockers) == 0 && answer.identifyErr != nil {
		blockers = append(blockers, observed.UnreachableBlocker(discovered.Ref, answer.identifyErr))
	}
	if len(blockers) == 0 {
		return check.ok(fmt.Sprintf("%s in %d pods: reachable, accepts the login, and is healthy", discovered.Ref.System, len(discovered.Pods)))
	}
	var messages, fixes []string
	for _, blocker := range blockers {
		messages = append(messages, strings.TrimPrefix(blocker.String(), check.Subject+": "))
		fixes = append(fixes, blocker.Fix)
	}
	if answer.lockHolder != "" {
		return check.warn(strings.Join(messages, "; "),
			fmt.Sprintf("Upgrade %[1]s has the cluster's lock, and may be the cause. Run `decant status %[1]s`.", answer.lockHolder))
	}
	return check.fail(strings.Join(messages, "; "), strings.Join(slices.Compact(fixes), " "))
}

type clusterAnswer struct {
	state observed.Cluster
	// identifyErr is the error of the first broker that did not report its identity.
	identifyErr error
	// lockHolder is the upgrade that has the cluster's lock.
	lockHolder string
}

// queryCluster reads the cluster's state, and asks each Ready broker for its identity. That tests the connection to
// each broker, which reading the state does not: one broker can report the whole cluster's state.
func (s Setup) queryCluster(ctx context.Context, objects inventory.Objects, discovered observed.DiscoveredCluster) (clusterAnswer, error) {
	var answer clusterAnswer
	cluster, err := s.Catalog.Connect(ctx, discovered.Ref)
	if err != nil {
		return answer, err
	}
	defer cluster.Close()
	if err := cluster.CheckRights(ctx); err != nil {
		return answer, err
	}
	if discovered.State, err = cluster.Observe(ctx); err != nil {
		return answer, err
	}
	answer.state, discovered.Ref.ID = discovered.State, discovered.State.ID
	// An error is ignored, because the holder is used only to report an unhealthy cluster as a warning instead of a
	// failure.
	answer.lockHolder, _ = s.Kube.OtherClusterLockHolder(ctx, kube.Owner{}, discovered.Ref)
	for _, name := range discovered.Pods {
		pod := objects.Pod(discovered.Ref.Namespace, name)
		if !discovered.IsBroker(name) || !inventory.PodReady(pod) {
			continue
		}
		if _, err := cluster.Identify(ctx, pod); err != nil {
			answer.identifyErr = fmt.Errorf("pod %s: %w", name, err)
			break
		}
	}
	return answer, nil
}
