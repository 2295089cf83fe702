package preflight

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/decant/decant/upgrade"
)

// OldestKubernetes is the oldest supported version. It must match the kubeVersion of the Helm chart.
var OldestKubernetes = version.MustParseGeneric("1.27")

// CheckKubernetes returns a blocker if the API server is too old. It accepts a development build, whose version is
// v0.0.0 or is not a number.
func CheckKubernetes(gitVersion string) []upgrade.Blocker {
	running, err := version.ParseGeneric(gitVersion)
	if err != nil || running.Major() == 0 || running.AtLeast(OldestKubernetes) {
		return nil
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonUnsupportedVersion, Subject: "Kubernetes",
		Message: fmt.Sprintf("the API server is %s, and Decant needs %s or later", gitVersion, OldestKubernetes),
		Fix:     fmt.Sprintf("Upgrade the control plane to %s or later first.", OldestKubernetes),
	}}
}

// PermissionBlockers returns one blocker for all the missing permissions. If none is missing, the list is empty but not
// nil.
func PermissionBlockers(permissions []string) []upgrade.Blocker {
	if len(permissions) == 0 {
		return []upgrade.Blocker{}
	}
	return []upgrade.Blocker{{
		Reason: upgrade.ReasonPermission, Subject: "Kubernetes", Message: "Decant lacks permission to " + strings.Join(permissions, ", "),
		Fix: "Grant these permissions to the user or ServiceAccount that the worker runs as. " +
			"With the Helm chart, add a namespace to brokerNamespaces, or to localDiskNamespaces if it has no brokers.",
	}}
}
