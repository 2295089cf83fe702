{{/* The worker's RBAC rules, grouped by where they apply. docs/start/install.md explains why each rule is needed. */}}

{{/* RBAC has no verb for a dry run, so create is granted only if the policy in dryrun.yaml can limit it to dry runs. */}}
{{- define "decant.hasAdmissionPolicies" -}}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}true{{ end }}
{{- end }}

{{- define "decant.rules.cluster" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, delete]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [persistentvolumes, persistentvolumeclaims], verbs: [list]}
- {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csistoragecapacities, volumeattachments], verbs: [list]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [list]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
- {apiGroups: [""], resources: [events], verbs: [list]}
- {apiGroups: [admissionregistration.k8s.io], resources: [validatingadmissionpolicies], verbs: [get]}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [list]}
{{- $replaces := false }}
{{- $karpenter := false }}
{{- range .Values.config.providers }}
  {{- $karpenter = or $karpenter (hasKey . "karpenter") }}
  {{- $replaces = or $replaces (not (or (hasKey . "job") (eq (dig "webhook" "action" "" .) "reboot"))) }}
{{- end }}
{{- if $replaces }}
- {apiGroups: [""], resources: [nodes], verbs: [delete]}
{{- end }}
{{- if $karpenter }}
- {apiGroups: [karpenter.sh], resources: [nodeclaims], verbs: [get, create, patch, delete]}
- {apiGroups: [karpenter.sh], resources: [nodepools], verbs: [get]}
{{- end }}
{{- if .Values.api.enabled }}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- if .Values.guard.enabled }}
- {apiGroups: [""], resources: [persistentvolumes], verbs: [watch]}
{{- end }}
{{- end }}

{{- define "decant.rules.events" -}}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{- define "decant.rules.localDisks" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, patch, delete]}
{{- end }}

{{- define "decant.rules.brokers" -}}
- {apiGroups: [""], resources: [secrets], verbs: [get]}
{{- with .Values.configuratorSecrets }}
- {apiGroups: [""], resources: [secrets], resourceNames: {{ toJson . }}, verbs: [patch]}
{{- end }}
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get, patch, delete]}
- {apiGroups: [""], resources: [configmaps], verbs: [get, list, create, update, delete]}
- {apiGroups: [""], resources: [services], verbs: [get, list, create, delete]}
- {apiGroups: [apps], resources: [statefulsets], verbs: [get, patch, create, delete]}
- {apiGroups: [cluster.redpanda.com], resources: [redpandas], verbs: [get, patch]}
- {apiGroups: [redpanda.vectorized.io], resources: [clusters], verbs: [get, patch]}
- {apiGroups: [platform.confluent.io], resources: [kafkas], verbs: [get, patch]}
- {apiGroups: [kafka.strimzi.io], resources: [kafkas], verbs: [list]}
- {apiGroups: [kafka.strimzi.io], resources: [kafkanodepools], verbs: [get, list, patch, create, delete]}
- {apiGroups: [kafka.strimzi.io], resources: [kafkausers], verbs: [get]}
- {apiGroups: [core.strimzi.io], resources: [strimzipodsets], verbs: [list]}
- {apiGroups: [""], resources: [resourcequotas], verbs: [list]}
{{- if include "decant.hasAdmissionPolicies" . }}
- {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [create]}
{{- end }}
{{- if eq (.Values.config.reach | default "auto") "port-forward" }}
- {apiGroups: [""], resources: [pods/portforward], verbs: [get, create]}
{{- end }}
{{- end }}

{{- define "decant.rules.guard" -}}
- {apiGroups: [""], resources: [pods], verbs: [get, patch]}
- {apiGroups: [""], resources: [configmaps], verbs: [list]}
- {apiGroups: [kafka.strimzi.io], resources: [kafkas, kafkanodepools], verbs: [list]}
- {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [watch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [apps], resources: [deployments, replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs, cronjobs], verbs: [list, watch]}
{{- end }}

{{- define "decant.rules.jobs" -}}
- {apiGroups: [batch], resources: [jobs], verbs: [get, list, create, delete]}
{{- end }}

{{/* This template takes the names of the Cluster API Clusters. */}}
{{- define "decant.rules.clusterAPI" -}}
- {apiGroups: [cluster.x-k8s.io], resources: [clusters], resourceNames: {{ toJson . }}, verbs: [get]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinedeployments], verbs: [get, list, patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machinesets], verbs: [list, patch]}
- {apiGroups: [cluster.x-k8s.io], resources: [machines], verbs: [get, list, patch, delete]}
{{- end }}

{{/* Renders a role and binds it to the worker. It takes a list of the root context, a name suffix, a namespace ("" for a ClusterRole) and the rules. */}}
{{- define "decant.grant" -}}
{{- $root := index . 0 }}
{{- $name := print (include "decant.name" $root) (index . 1) }}
{{- $kind := ternary "ClusterRole" "Role" (empty (index . 2)) }}
{{- $metadata := dict "name" $name "labels" (include "decant.labels" $root | fromYaml) }}
{{- with index . 2 }}
  {{- $_ := set $metadata "namespace" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- index . 3 | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "decant.name" $root }}, namespace: {{ quote $root.Release.Namespace }}}
{{- end }}
