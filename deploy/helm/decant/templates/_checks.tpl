{{/* Validates what values.schema.json cannot express, or cannot explain in a helpful message. */}}
{{- define "decant.checks" -}}
{{- $values := .Values }}
{{- if not $values.temporal.address }}
  {{- fail "temporal.address is required: give the HOST:PORT of Temporal's frontend" }}
{{- end }}

{{- if hasKey $values.config "api" }}
  {{- fail "config.api is set by the chart: use the top-level value api instead" }}
{{- end }}
{{- range $field, $_ := omit ($values.config.guard | default dict) "drainLimit" }}
  {{- fail (printf "config.guard.%s cannot be set: config.guard accepts only drainLimit, so use the top-level value guard instead" $field) }}
{{- end }}
{{- range $values.config.clusters }}
  {{- if not (has .namespace $values.brokerNamespaces) }}
    {{- fail (printf "config.clusters has the cluster %v in the namespace %v: add that namespace to brokerNamespaces" .name .namespace) }}
  {{- end }}
{{- end }}

{{- range $server := list "api" "guard" }}
  {{- $certificate := (get $values $server).certificate }}
  {{- if and $certificate.secret $certificate.issuer }}
    {{- fail (printf "%s.certificate: give secret or issuer, not both" $server) }}
  {{- end }}
{{- end }}
{{- if and $values.api.certificate.secret $values.api.certificate.extraNames }}
  {{- fail "api.certificate.extraNames cannot change the certificate in api.certificate.secret: remove one of the two values" }}
{{- end }}

{{- with $values.guard }}
  {{- if .enabled }}
    {{- if not .namespaces }}
      {{- fail "guard.namespaces must name at least one namespace, because the guard handles evictions only in the listed namespaces" }}
    {{- end }}
    {{- if has $.Release.Namespace .namespaces }}
      {{- fail (printf "guard.namespaces has %s, where Decant itself runs, and Decant's pods must always be evictable: install Decant in its own namespace" $.Release.Namespace) }}
    {{- end }}
    {{- if not .allowFrom }}
      {{- fail "guard.allowFrom must list the addresses from which the API server calls the webhook, such as [{ipBlock: {cidr: 10.0.0.0/28}}]" }}
    {{- end }}
    {{- if ne (empty .certificate.secret) (empty .certificate.caBundle) }}
      {{- fail "guard.certificate: set both secret and caBundle, or neither, because the API server needs the CA that signed the certificate" }}
    {{- end }}
  {{- end }}
{{- end }}

{{- range $label, $_ := include "decant.labels" . | fromYaml }}
  {{- if or (hasKey $values.podLabels $label) (hasKey $values.monitoring.labels $label) }}
    {{- fail (printf "the label %s is set by the chart: remove it from podLabels and monitoring.labels" $label) }}
  {{- end }}
{{- end }}
{{- range $own := include "decant.env" . | fromYamlArray }}
  {{- range $values.env }}
    {{- if eq .name $own.name }}
      {{- fail (printf "env has %s, which the chart sets from its other values: remove it from env" .name) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- end }}
