{{/* Validates what values.schema.json cannot express, or cannot explain in a helpful message. */}}
{{- define "decant.checks" -}}
{{- $values := .Values }}
{{- if not $values.temporal.address }}
  {{- fail "temporal.address is required: give the HOST:PORT of Temporal's frontend" }}
{{- end }}

{{- if hasKey $values.config "api" }}
  {{- fail "config.api is the chart's to fill in: use the value api" }}
{{- end }}
{{- range $field, $_ := omit ($values.config.guard | default dict) "drainLimit" }}
  {{- fail (printf "config.guard.%s cannot be set: only drainLimit can, and the value guard gives the rest" $field) }}
{{- end }}
{{- range $values.config.clusters }}
  {{- if not (has .namespace $values.brokerNamespaces) }}
    {{- fail (printf "config.clusters has %v in the namespace %v: add that to brokerNamespaces" .name .namespace) }}
  {{- end }}
{{- end }}

{{- range $server := list "api" "guard" }}
  {{- $certificate := (get $values $server).certificate }}
  {{- if and $certificate.secret $certificate.issuer }}
    {{- fail (printf "%s.certificate: give secret or issuer, not both" $server) }}
  {{- end }}
{{- end }}
{{- if and $values.api.certificate.secret $values.api.certificate.extraNames }}
  {{- fail "api.certificate.extraNames cannot change the certificate in api.certificate.secret" }}
{{- end }}

{{- with $values.guard }}
  {{- if .enabled }}
    {{- if not .namespaces }}
      {{- fail "guard.namespaces must name at least one namespace, since the guard sees no others" }}
    {{- end }}
    {{- if has $.Release.Namespace .namespaces }}
      {{- fail (printf "guard.namespaces has %s, where Decant itself runs and must always be evictable: install it in a namespace of its own" $.Release.Namespace) }}
    {{- end }}
    {{- if not .allowFrom }}
      {{- fail "guard.allowFrom must say from where the API server calls, such as [{ipBlock: {cidr: 10.0.0.0/28}}]" }}
    {{- end }}
    {{- if ne (empty .certificate.secret) (empty .certificate.caBundle) }}
      {{- fail "guard.certificate: secret and caBundle go together, since the API server must be told whom to trust" }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $label, $_ := include "decant.labels" . | fromYaml }}
  {{- if or (hasKey $values.podLabels $label) (hasKey $values.monitoring.labels $label) }}
    {{- fail (printf "the label %s is the chart's to set: take it out of podLabels and monitoring.labels" $label) }}
  {{- end }}
{{- end }}
{{- range $own := include "decant.env" . | fromYamlArray }}
  {{- range $values.env }}
    {{- if eq .name $own.name }}
      {{- fail (printf "env has %s, which the chart sets from its other values" .name) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
