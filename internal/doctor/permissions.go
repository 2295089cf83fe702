package doctor

import (
	"context"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/decant/decant/internal/kube"
	"github.com/decant/decant/internal/model"
	"github.com/decant/decant/internal/wording"
)

const grant = "Grant these to the user or ServiceAccount that the worker runs as."

// purpose is something that takes permissions.
type purpose struct {
	name   string
	denied func(context.Context) ([]string, error)
	// without is what is lost with them, if upgrades go on all the same.
	without string
	granted string
}

func (s Setup) checkPermissions(ctx context.Context, needs kube.Needs) []Check {
	if s.Kube == nil {
		return []Check{Check{Name: "permissions"}.skip(noKubernetes)}
	}
	return each(s.purposes(needs), func(p purpose) Check {
		check := Check{Name: "permissions", Subject: p.name}
		denied, err := within(ctx, p.denied)
		missing := "Decant may not " + strings.Join(denied, ", ")
		switch {
		case err != nil:
			return check.fail("cannot ask which are granted: "+err.Error(), "Let the user create selfsubjectaccessreviews, which the plan needs too.")
		case len(denied) == 0:
			return check.ok(p.granted)
		case p.without != "":
			return check.warn(missing+", so "+p.without, grant)
		}
		return check.fail(missing, grant+" The chart grants those in a namespace once that is among its brokerNamespaces.")
	})
}

// purposes start with what the planner would ask for a move of every broker, with any of the providers.
func (s Setup) purposes(needs kube.Needs) []purpose {
	needs.MovesData = true
	for _, name := range slices.Sorted(maps.Keys(s.Providers)) {
		needs.Others = append(needs.Others, s.ProviderNeeds[name]...)
		needs.RemovesNodes = needs.RemovesNodes || s.Providers[name].Action() == model.MachineReplace
	}
	upgrades := purpose{name: "upgrades", granted: "granted for nodes and drains; no broker's namespace is known, so none was checked"}
	if len(needs.Namespaces) > 0 {
		upgrades.granted = "granted for nodes and drains, and for the brokers in " + wording.Enumerate(needs.Namespaces)
	}
	upgrades.denied = func(ctx context.Context) ([]string, error) { return s.Kube.Denied(ctx, needs) }

	among := func(needed ...kube.Permission) func(context.Context) ([]string, error) {
		return func(ctx context.Context) ([]string, error) { return s.Kube.DeniedAmong(ctx, needed) }
	}
	events, forcing := kube.Permission{Verb: "create", Resource: "events", Namespace: metav1.NamespaceDefault}, kube.Permission{Verb: "delete", Resource: "pods"}
	purposes := []purpose{
		upgrades,
		{"events", among(events), "`kubectl describe node` does not show the steps", "granted"},
		{"dead nodes", among(forcing), "the drain of a dead node waits for you to force its pods off", "granted"},
	}
	if s.API {
		purposes = append(purposes, purpose{"api", among(
			kube.Permission{Verb: "create", Group: authenticationv1.GroupName, Resource: "tokenreviews"},
			kube.Permission{Verb: "create", Group: authorizationv1.GroupName, Resource: "subjectaccessreviews"},
		), "the API cannot check Kubernetes tokens", "granted"})
	}
	if s.Guard {
		denied := func(ctx context.Context) ([]string, error) { return s.Kube.DeniedForFailover(ctx, s.GuardNamespaces) }
		purposes = append(purposes, purpose{"failover", denied, "failover is not sped up", "granted"})
	}
	return purposes
}
