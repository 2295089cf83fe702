apiVersion: v1
kind: ServiceAccount
metadata: {{- include "decant.metadata" (list . "") | nindent 2 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}

{{- include "decant.grant" (list . "-worker" "" (include "decant.rules.cluster" .)) }}

{{- /* Kubernetes stores Events about Nodes in the default namespace. */}}
{{- include "decant.grant" (list . "-events" "default" (include "decant.rules.events" .)) }}

{{- range .Values.brokerNamespaces }}
  {{- include "decant.grant" (list $ "-brokers" . (include "decant.rules.brokers" $)) }}
{{- end }}

{{- range .Values.localDiskNamespaces }}
  {{- include "decant.grant" (list $ "-local-disks" . (include "decant.rules.localDisks" $)) }}
{{- end }}

{{- if .Values.guard.enabled }}
  {{- range .Values.guard.namespaces }}
    {{- include "decant.grant" (list $ "-guard" . (include "decant.rules.guard" $)) }}
  {{- end }}
{{- end }}

{{- /* Providers may share a namespace. A Cluster API provider with its own kubeconfig needs no permissions in this cluster. */}}
{{- $jobs := list }}
{{- $clusters := dict }}
{{- range .Values.config.providers }}
  {{- with .job }}
    {{- $jobs = append $jobs .namespace }}
  {{- end }}
  {{- if and .clusterAPI (not .clusterAPI.kubeconfig) }}
    {{- $_ := set $clusters .clusterAPI.namespace (append (get $clusters .clusterAPI.namespace | default list) (required "config.providers: each clusterAPI provider needs the field cluster" .clusterAPI.cluster)) }}
  {{- end }}
{{- end }}
{{- range uniq $jobs }}
  {{- include "decant.grant" (list $ "-jobs" . (include "decant.rules.jobs" $)) }}
{{- end }}
{{- range $namespace, $names := $clusters }}
  {{- include "decant.grant" (list $ "-cluster-api" $namespace (include "decant.rules.clusterAPI" (uniq $names))) }}
{{- end }}
