{{- if .Values.api.enabled }}
{{- $name := include "decant.name" . }}
apiVersion: v1
kind: Service
metadata: {{- include "decant.metadata" (list . "") | nindent 2 }}
spec:
  selector: {{- include "decant.selector" . | nindent 4 }}
  ports:
    - {name: api, port: 8443, targetPort: api, appProtocol: https}
{{- include "decant.certificate" (dict "root" . "server" "api" "service" $name "settings" .Values.api.certificate) }}
{{- /* The roles for callers of the API, which an administrator binds. Their resources are not real: they exist only in RBAC rules. */}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-reader
  labels: {{- include "decant.labels" . | nindent 4 }}
rules:
  - {apiGroups: [decant], resources: [upgrades], verbs: [get, list]}
  - {apiGroups: [decant], resources: [plans], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}-operator
  labels: {{- include "decant.labels" . | nindent 4 }}
rules:
  - {apiGroups: [decant], resources: [upgrades], verbs: [get, list, create]}
  - apiGroups: [decant]
    resources: [plans, upgrades/pause, upgrades/resume, upgrades/approve, upgrades/abort, upgrades/node-done, upgrades/rebuild]
    verbs: [create]
{{- end }}
