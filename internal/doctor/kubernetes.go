package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/guard"
	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
)

// checkKubernetes checks that the API server answers. It also returns the name under which the server knows Decant.
func (s Setup) checkKubernetes(ctx context.Context) (check Check, user string) {
	check = Check{Name: "kubernetes"}
	if s.KubeErr != nil {
		return check.fail(s.KubeErr.Error(), "Point KUBECONFIG at the cluster, or run `decant doctor` in the worker's pod."), ""
	}
	check.Subject = s.Kube.Host()
	user, err := withTimeout(ctx, func(ctx context.Context) (string, error) {
		if err := s.Kube.Ping(ctx); err != nil {
			return "", err
		}
		return s.userName(ctx), nil
	})
	switch {
	case apierrors.IsUnauthorized(err):
		check = check.fail("the API server rejects the credentials", "Log in again, or renew the token or certificate in KUBECONFIG.")
	case err != nil:
		check = check.fail(err.Error(), "Check that `kubectl get nodes` works from here.")
	case user == "":
		check = check.ok("reached; the API server does not report the user name")
	default:
		check = check.ok("reached as " + user)
	}
	return check, user
}

// userName returns the name under which Kubernetes knows Decant. It returns "" if the API server does not report the
// name, which is the case before Kubernetes 1.28.
func (s Setup) userName(ctx context.Context) string {
	review, err := s.Kube.API().AuthenticationV1().SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	if err != nil {
		return ""
	}
	return review.Status.UserInfo.Username
}

const grantFix = "Grant these permissions to the user or ServiceAccount that the worker runs as."

// feature is a part of Decant that needs Kubernetes permissions.
type feature struct {
	name       string
	listDenied func(context.Context) ([]string, error)
	// consequence says what does not work if a permission is missing, and makes the check a warning. It is empty for
	// the feature "upgrades", whose missing permissions make the check fail.
	consequence      string
	messageIfGranted string
}

func (s Setup) checkPermissions(ctx context.Context, needs kube.Needs) []Check {
	if s.Kube == nil {
		return []Check{Check{Name: "permissions"}.skip(skippedForKubernetes)}
	}
	return inParallel(s.features(needs), func(f feature) Check {
		check := Check{Name: "permissions", Subject: f.name}
		denied, err := withTimeout(ctx, f.listDenied)
		missing := "Decant lacks permission to " + strings.Join(denied, ", ")
		switch {
		case err != nil:
			return check.fail("cannot ask Kubernetes which permissions are granted: "+err.Error(),
				"Allow the user to create selfsubjectaccessreviews. `decant plan` needs that permission too.")
		case len(denied) == 0:
			return check.ok(f.messageIfGranted)
		case f.consequence != "":
			return check.warn(missing+", so "+f.consequence, grantFix)
		}
		return check.fail(missing, grantFix+" With the Helm chart, add any namespace that is named here to brokerNamespaces.")
	})
}

// features lists the features whose permissions are checked. The first is "upgrades". It requires the permissions for
// the most demanding upgrade: one that deletes the disks of every broker, with any configured provider.
func (s Setup) features(needs kube.Needs) []feature {
	needs.DeletesBrokerDisks = true
	for _, name := range slices.Sorted(maps.Keys(s.Providers)) {
		needs.Extra = append(needs.Extra, s.ProviderNeeds[name]...)
		needs.DeletesNodes = needs.DeletesNodes || s.Providers[name].Action() == model.MachineReplace
	}
	upgrades := feature{name: "upgrades", messageIfGranted: "granted for nodes and drains; no brokers were found, so no namespace was checked"}
	if len(needs.BrokerNamespaces) > 0 {
		upgrades.messageIfGranted = "granted for nodes and drains, and for the brokers in " + wording.Enumerate(needs.BrokerNamespaces)
	}
	upgrades.listDenied = func(ctx context.Context) ([]string, error) { return s.Kube.MissingPermissions(ctx, needs) }

	deniedAmong := func(needed ...kube.Permission) func(context.Context) ([]string, error) {
		return func(ctx context.Context) ([]string, error) { return s.Kube.MissingPermissionsAmong(ctx, needed) }
	}
	events := kube.Permission{Verb: "create", Resource: "events", Namespace: metav1.NamespaceDefault}
	forceDelete := kube.Permission{Verb: "delete", Resource: "pods"}
	features := []feature{
		upgrades,
		{"events", deniedAmong(events), "`kubectl describe node` does not show the steps", "granted"},
		{"dead nodes", deniedAmong(forceDelete), "the drain of a dead node waits until you force-delete its pods", "granted"},
	}
	if s.HasAPI {
		features = append(features, feature{"api", deniedAmong(
			kube.Permission{Verb: "create", Group: authenticationv1.GroupName, Resource: "tokenreviews"},
			kube.Permission{Verb: "create", Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"},
		), "the API cannot check Kubernetes tokens", "granted"})
	}
	if s.HasGuard {
		failover := guard.FailoverPermissions(s.GuardNamespaces)
		features = append(features, feature{"failover", deniedAmong(failover...), "Decant cannot speed up failover", "granted"})
	}
	return features
}
