{{/* The name is truncated so that it is still a valid Service name with any suffix. */}}
{{- define "decant.name" -}}
{{ ternary .Release.Name (print .Release.Name "-decant") (contains "decant" .Release.Name) | trunc 50 | trimSuffix "-" }}
{{- end }}

{{- define "decant.selector" -}}
app.kubernetes.io/name: decant
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "decant.labels" -}}
{{ include "decant.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ print .Chart.Name "-" .Chart.Version | replace "+" "_" }}
{{- end }}

{{/* The metadata of an object in the release's namespace. It takes a list of the root context and a name suffix. */}}
{{- define "decant.metadata" -}}
{{- $root := first . -}}
name: {{ include "decant.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "decant.labels" $root | nindent 2 }}
{{- end }}
