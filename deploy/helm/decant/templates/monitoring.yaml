{{- $monitoring := .Values.monitoring }}
apiVersion: v1
kind: Service
metadata: {{- include "decant.metadata" (list . "-metrics") | nindent 2 }}
    app.kubernetes.io/component: metrics
spec:
  selector: {{- include "decant.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9090, targetPort: metrics, appProtocol: http}
{{- if $monitoring.serviceMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "decant.metadata" (list . "") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "decant.selector" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "decant.metadata" (list . "") | nindent 2 }}
    {{- with $monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{- include "decant.metadata" (list . "-dashboard") | nindent 2 }}
    {{- merge (dict) $monitoring.labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  decant.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
