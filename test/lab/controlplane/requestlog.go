package controlplane

import (
	"os"
	"path/filepath"
)

const auditPolicyFile = "audit-policy.yaml"

// auditPolicy logs every request by a ServiceAccount. For a SelfSubjectAccessReview it also logs the response.
const auditPolicy = `apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
omitManagedFields: true
rules:
  - level: RequestResponse
    userGroups: ["system:serviceaccounts"]
    resources: [{group: authorization.k8s.io, resources: [selfsubjectaccessreviews]}]
  - level: Metadata
    userGroups: ["system:serviceaccounts"]
`

// RequestLog is the path of the API server's audit log, which has a line of JSON for each request by a ServiceAccount.
func (c *ControlPlane) RequestLog() string { return filepath.Join(c.config.Logs, "requests.log") }

func (c *ControlPlane) writeAuditPolicy() error {
	return os.WriteFile(c.path(auditPolicyFile), []byte(auditPolicy), 0o600)
}
