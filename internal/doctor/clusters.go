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
	"github.com/decant/decant/internal/system"
)

type clusterFindings struct {
	checks []Check
	// needs are what these clusters add to the permissions.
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
	objects, err := within(ctx, func(ctx context.Context) (inventory.Objects, error) { return s.Kube.Read(ctx, kube.Scope{}) })
	if err != nil {
		return only(all.fail("cannot look for clusters: "+err.Error(), "Mend what the permissions lack, or check the API server."))
	}
	snapshot := observed.Snapshot{Objects: objects, Clusters: s.Catalog.Find(objects.Pods)}
	findings := clusterFindings{checks: s.checkFound(ctx, snapshot)}
	findings.needs = needsOf(snapshot)
	for _, settings := range s.Clusters {
		if settings.System == membership.NoSystem {
			continue
		}
		ref := model.ClusterRef{Namespace: settings.Namespace, Name: settings.Name, System: settings.System}
		if !slices.ContainsFunc(snapshot.Clusters, func(found *observed.DiscoveredCluster) bool { return found.Ref.Is(ref) }) {
			findings.checks = append(findings.checks, Check{Name: "cluster", Subject: ref.String()}.fail("it is in the configuration, and no pod is its "+ref.System+" broker",
				"Mend its namespace, system and selector. Without a selector, its name must be the one that Decant finds it under."))
		}
	}
	if len(findings.checks) == 0 {
		return only(all.warn("none was found, so no node is emptied before its drain", "If there are brokers, give their namespace and a selector under clusters in the configuration."))
	}
	return findings
}

// needsOf asks about Secrets only where a cluster could not be read. One that could has had those that it needs, which may be none, or be granted by name.
func needsOf(snapshot observed.Snapshot) kube.Needs {
	needs := kube.Needs{Strimzi: snapshot.StrimziNamespaces()}
	for _, found := range snapshot.Clusters {
		needs.Namespaces = append(needs.Namespaces, found.Ref.Namespace)
		if secrets := (kube.Permission{Verb: "get", Resource: "secrets", Namespace: found.Ref.Namespace}); found.Err != nil && !slices.Contains(needs.Others, secrets) {
			needs.Others = append(needs.Others, secrets)
		}
	}
	return needs
}

// checkFound asks all clusters before it judges any, since one's answer can account for the pods of another. It leaves the answers in the snapshot.
func (s Setup) checkFound(ctx context.Context, snapshot observed.Snapshot) []Check {
	answers := each(snapshot.Clusters, func(found *observed.DiscoveredCluster) consultation {
		unasked := *found
		answer, err := within(ctx, func(ctx context.Context) (consultation, error) { return s.consult(ctx, snapshot.Objects, unasked) })
		found.State, found.Err = answer.state, err
		return answer
	})
	var checks []Check
	for i, found := range snapshot.Clusters {
		if found.OnlyControllers() && (len(snapshot.Unlisted(found)) == 0 || snapshot.OwnerOfControllers(found) != found) {
			found.Err = nil
		} else {
			checks = append(checks, s.checkCluster(ctx, snapshot, found, answers[i]))
		}
	}
	return checks
}

func (s Setup) checkCluster(ctx context.Context, snapshot observed.Snapshot, found *observed.DiscoveredCluster, answer consultation) Check {
	check, err := Check{Name: "cluster", Subject: found.Ref.String()}, found.Err
	if apierrors.IsForbidden(err) {
		return check.fail("cannot get into it: "+err.Error(), "Grant that. The chart does once "+found.Ref.Namespace+" is among its brokerNamespaces.")
	}
	found.Err = s.Catalog.Advise(ctx, snapshot, found)
	blockers := append(membership.UncountedBrokerBlockers(snapshot, found), health.ClusterBlockers(snapshot, found)...)
	if len(blockers) == 0 && answer.silent != nil {
		blockers = append(blockers, observed.Unreachable(found.Ref, answer.silent))
	}
	if len(blockers) == 0 {
		return check.ok(fmt.Sprintf("%s in %d pods: reached, let in and healthy", found.Ref.System, len(found.Pods)))
	}
	var messages, fixes []string
	for _, blocker := range blockers {
		messages, fixes = append(messages, strings.TrimPrefix(blocker.String(), check.Subject+": ")), append(fixes, blocker.Fix)
	}
	if answer.holder != "" {
		return check.warn(strings.Join(messages, "; "), fmt.Sprintf("Upgrade %[1]s holds it, and may be the cause: see `decant status %[1]s`.", answer.holder))
	}
	return check.fail(strings.Join(messages, "; "), strings.Join(slices.Compact(fixes), " "))
}

type consultation struct {
	state observed.Cluster
	// silent is the error of a broker that did not say who it is.
	silent error
	// holder is the upgrade that has the cluster's lock.
	holder string
}

// consult asks each broker too, since any one of them can answer for the cluster while the way to another is barred.
func (s Setup) consult(ctx context.Context, objects inventory.Objects, found observed.DiscoveredCluster) (answer consultation, _ error) {
	cluster, err := s.Catalog.Connect(ctx, found.Ref)
	if err != nil {
		return answer, err
	}
	defer cluster.Close()
	if err := system.CheckRights(ctx, cluster, found.Ref); err != nil {
		return answer, err
	}
	if found.State, err = cluster.Observe(ctx); err != nil {
		return answer, err
	}
	answer.state, found.Ref.ID = found.State, found.State.ID
	answer.holder, _ = s.Kube.OtherLockHolder(ctx, kube.Owner{}, found.Ref) // it only softens a failure
	for _, name := range found.Pods {
		pod := objects.Pod(found.Ref.Namespace, name)
		if answer.silent != nil || !found.IsBroker(name) || !inventory.PodReady(pod) {
			continue
		}
		if _, err := cluster.Identify(ctx, pod); err != nil {
			answer.silent = fmt.Errorf("pod %s: %w", name, err)
		}
	}
	return answer, nil
}
