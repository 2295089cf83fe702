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
	"github.com/decant/decant/internal/membership"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/observed"
)

type clusterFindings struct {
	checks []Check
	// needs are the permissions that the discovered clusters require.
	needs kube.Needs
}

func (s Setup) checkClusters(ctx context.Context) clusterFindings {
	only := func(check Check) clusterFindings { return clusterFindings{checks: []Check{check}} }
	all := Check{Name: "cluster"}
	switch {
	case s.ConfigErr != nil:
		return only(all.skip(noConfiguration))
	case s.Kube == nil:
		return only(all.skip(noKubernetes))
	}
	objects, err := withTimeout(ctx, func(ctx context.Context) (inventory.Objects, error) { return s.Kube.Read(ctx, kube.Scope{}) })
	if err != nil {
		return only(all.fail("cannot look for clusters: "+err.Error(), "Grant any missing permissions, or check the API server."))
	}
	snapshot := observed.Snapshot{Objects: objects, Clusters: s.Catalog.Find(objects.Pods)}
	findings := clusterFindings{checks: s.checkDiscovered(ctx, snapshot)}
	findings.needs = needsOf(snapshot)
	for _, settings := range s.Clusters {
		if settings.System == membership.NoSystem {
			continue
		}
		ref := model.ClusterRef{Namespace: settings.Namespace, Name: settings.Name, System: settings.System}
		if !slices.ContainsFunc(snapshot.Clusters, func(found *observed.DiscoveredCluster) bool { return found.Ref.Is(ref) }) {
			findings.checks = append(findings.checks, Check{Name: "cluster", Subject: ref.String()}.fail(
				"the configuration lists this cluster, but no "+ref.System+" broker pod matches it",
				"Correct the entry's namespace, system and selector. Without a selector, the entry's name must be the name under which Decant finds the cluster."))
		}
	}
	if len(findings.checks) == 0 {
		return only(all.warn("no broker cluster was found, so Decant would drain nodes without moving any data",
			"If there are brokers, add their namespace and a selector under clusters in the configuration."))
	}
	return findings
}

// needsOf returns the permissions that the clusters require. It includes Secrets only for a cluster that could not be
// read. A cluster that could be read already has the Secrets it needs, which may be none, or may be granted by name.
func needsOf(snapshot observed.Snapshot) kube.Needs {
	needs := kube.Needs{Objects: snapshot.Objects}
	for _, found := range snapshot.Clusters {
		needs.Namespaces = append(needs.Namespaces, found.Ref.Namespace)
		secrets := kube.Permission{Verb: "get", Resource: "secrets", Namespace: found.Ref.Namespace}
		if found.Err != nil && !slices.Contains(needs.Extra, secrets) {
			needs.Extra = append(needs.Extra, secrets)
		}
	}
	return needs
}

// checkDiscovered queries all the clusters before it checks any of them, because one cluster's answer can account for
// the pods of another cluster. It stores the answers in the snapshot.
func (s Setup) checkDiscovered(ctx context.Context, snapshot observed.Snapshot) []Check {
	answers := checkEach(snapshot.Clusters, func(found *observed.DiscoveredCluster) clusterAnswer {
		beforeQuery := *found
		answer, err := withTimeout(ctx, func(ctx context.Context) (clusterAnswer, error) {
			return s.queryCluster(ctx, snapshot.Objects, beforeQuery)
		})
		found.State, found.Err = answer.state, err
		return answer
	})
	var checks []Check
	for i, found := range snapshot.Clusters {
		if found.HasOnlyControllers() && (len(snapshot.UnlistedControllers(found)) == 0 || snapshot.OwnerOfControllers(found) != found) {
			found.Err = nil
		} else {
			checks = append(checks, s.checkCluster(ctx, snapshot, found, answers[i]))
		}
	}
	return checks
}

func (s Setup) checkCluster(ctx context.Context, snapshot observed.Snapshot, found *observed.DiscoveredCluster, answer clusterAnswer) Check {
	check, err := Check{Name: "cluster", Subject: found.Ref.String()}, found.Err
	if apierrors.IsForbidden(err) {
		return check.fail("cannot connect to the cluster: "+err.Error(),
			"Grant that permission. With the Helm chart, add "+found.Ref.Namespace+" to brokerNamespaces.")
	}
	found.Err = s.Catalog.Advise(ctx, snapshot, found)
	blockers := append(membership.UncountedBrokerBlockers(snapshot, found), health.ClusterBlockers(snapshot, found)...)
	if len(blockers) == 0 && answer.identifyErr != nil {
		blockers = append(blockers, observed.UnreachableBlocker(found.Ref, answer.identifyErr))
	}
	if len(blockers) == 0 {
		return check.ok(fmt.Sprintf("%s in %d pods: reachable, accepts the login, and is healthy", found.Ref.System, len(found.Pods)))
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

// queryCluster reads the cluster's state, and asks each broker for its identity. The state alone is not enough, because
// one broker can answer for the cluster while another broker is unreachable.
func (s Setup) queryCluster(ctx context.Context, objects inventory.Objects, found observed.DiscoveredCluster) (answer clusterAnswer, _ error) {
	cluster, err := s.Catalog.Connect(ctx, found.Ref)
	if err != nil {
		return answer, err
	}
	defer cluster.Close()
	if err := cluster.CheckRights(ctx); err != nil {
		return answer, err
	}
	if found.State, err = cluster.Observe(ctx); err != nil {
		return answer, err
	}
	answer.state, found.Ref.ID = found.State, found.State.ID
	answer.lockHolder, _ = s.Kube.OtherClusterLockHolder(ctx, kube.Owner{}, found.Ref) // the holder only turns a failure into a warning, so an error can be ignored
	for _, name := range found.Pods {
		pod := objects.Pod(found.Ref.Namespace, name)
		if answer.identifyErr != nil || !found.IsBroker(name) || !inventory.PodReady(pod) {
			continue
		}
		if _, err := cluster.Identify(ctx, pod); err != nil {
			answer.identifyErr = fmt.Errorf("pod %s: %w", name, err)
		}
	}
	return answer, nil
}
