{{/* The worker's configuration file. */}}
{{- define "decant.config" -}}
{{- $config := deepCopy .Values.config }}
{{- if .Values.api.enabled }}
  {{- $_ := set $config "api" (dict "certFile" "/etc/decant/api/tls.crt" "keyFile" "/etc/decant/api/tls.key") }}
{{- end }}
{{- if .Values.guard.enabled }}
  {{- $guard := dict "certFile" "/etc/decant/guard/tls.crt" "keyFile" "/etc/decant/guard/tls.key" "secretFile" "/etc/decant/guard-path/secret" "namespaces" .Values.guard.namespaces }}
  {{- $_ := set $config "guard" (merge $guard ($config.guard | default dict)) }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{/* The Secrets to mount, by their directory under /etc/decant. */}}
{{- define "decant.secrets" -}}
{{- $name := include "decant.name" . }}
{{- if .Values.api.enabled }}
api: {{ .Values.api.certificate.secret | default (print $name "-api-tls") | quote }}
{{- with .Values.api.tokenSecret }}
api-tokens: {{ quote . }}
{{- end }}
{{- end }}
{{- if .Values.guard.enabled }}
guard: {{ .Values.guard.certificate.secret | default (print $name "-guard-tls") | quote }}
guard-path: {{ print $name "-guard-path" | quote }}
{{- end }}
{{- with .Values.temporal.tls.caSecret }}
temporal-ca: {{ quote . }}
{{- end }}
{{- with .Values.temporal.tls.clientSecret }}
temporal-client: {{ quote . }}
{{- end }}
{{- end }}

{{- define "decant.env" -}}
- {name: DECANT_CONFIG, value: /etc/decant/config/decant.yaml}
{{- if dig "limits" "memory" "" (.Values.resources | default dict) }}
- {name: GOMEMLIMIT, valueFrom: {resourceFieldRef: {resource: limits.memory}}}
{{- end }}
{{- if and .Values.api.enabled .Values.api.tokenSecret }}
- {name: DECANT_API_TOKEN_FILE, value: /etc/decant/api-tokens/tokens}
{{- end }}
{{- with .Values.temporal }}
- {name: TEMPORAL_ADDRESS, value: {{ quote .address }}}
- {name: TEMPORAL_NAMESPACE, value: {{ quote .namespace }}}
{{- if or .tls.enabled .tls.caSecret .tls.clientSecret .tls.serverName .apiKeySecret }}
- {name: TEMPORAL_TLS, value: "true"}
{{- end }}
{{- with .apiKeySecret }}
- {name: TEMPORAL_API_KEY, valueFrom: {secretKeyRef: {name: {{ quote . }}, key: api-key}}}
{{- end }}
{{- if .tls.caSecret }}
- {name: TEMPORAL_TLS_SERVER_CA_CERT_PATH, value: /etc/decant/temporal-ca/ca.crt}
{{- end }}
{{- if .tls.clientSecret }}
- {name: TEMPORAL_TLS_CLIENT_CERT_PATH, value: /etc/decant/temporal-client/tls.crt}
- {name: TEMPORAL_TLS_CLIENT_KEY_PATH, value: /etc/decant/temporal-client/tls.key}
{{- end }}
{{- with .tls.serverName }}
- {name: TEMPORAL_TLS_SERVER_NAME, value: {{ quote . }}}
{{- end }}
{{- end }}
{{- end }}

{{/* A worker is evicted from a dead node after 120 s, instead of Kubernetes' default of 300 s. */}}
{{- define "decant.tolerations" -}}
{{- $tolerations := .Values.tolerations | default list }}
{{- $given := list }}
{{- range $tolerations }}
  {{- $given = append $given .key }}
{{- end }}
{{- range list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
  {{- if not (has . $given) }}
    {{- $tolerations = append $tolerations (dict "key" . "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" 120) }}
  {{- end }}
{{- end }}
{{- toYaml $tolerations }}
{{- end }}
