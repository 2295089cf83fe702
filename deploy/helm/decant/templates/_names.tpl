{{/* Short enough that every suffix leaves a valid name for a Service. */}}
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

{{/* The metadata of an object in the release's namespace. It takes the root, and the suffix of the name. */}}
{{- define "decant.metadata" -}}
{{- $root := first . -}}
name: {{ include "decant.name" $root }}{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels: {{- include "decant.labels" $root | nindent 2 }}
{{- end }}
