{{- if and .Values.brokerNamespaces (include "decant.hasAdmissionPolicies" .) }}
{{- $name := printf "%s-%s-dry-runs-only" .Release.Namespace (include "decant.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "decant.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods, persistentvolumeclaims]}
  matchConditions:
    - name: is-decant
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "decant.name" . }}"
  validations:
    - expression: has(request.dryRun) && request.dryRun
      message: Decant may create pods and PVCs only as a dry run
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "decant.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
