{{- if .Values.guard.enabled }}
{{- $guard := .Values.guard }}
{{- $name := print (include "decant.name" .) "-guard" }}
{{- $certificate := dict "root" . "server" "guard" "service" $name "settings" $guard.certificate }}
{{- $earlier := dig "data" "secret" "" (lookup "v1" "Secret" .Release.Namespace (print $name "-path")) | b64dec }}
{{- $secret := $guard.pathSecret | default $earlier | default (randAlphaNum 40 | lower) }}
apiVersion: v1
kind: Secret
metadata: {{- include "decant.metadata" (list . "-guard-path") | nindent 2 }}
data: {secret: {{ b64enc $secret }}}
---
apiVersion: v1
kind: Service
metadata: {{- include "decant.metadata" (list . "-guard") | nindent 2 }}
spec:
  selector: {{- include "decant.selector" . | nindent 4 }}
  ports:
    - {name: guard, port: 9443, targetPort: guard, appProtocol: https}
{{- include "decant.certificate" $certificate }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: {{ $name }}
  labels: {{- include "decant.labels" . | nindent 4 }}
  annotations:
    {{- /* Without this annotation AKS rewrites the namespace selector, and the next `helm upgrade` conflicts with that change. */}}
    admissions.enforcer/disabled: "true"
  {{- if $guard.certificate.issuer }}
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/{{ $name }}-tls
  {{- end }}
webhooks:
  - name: {{ $name }}.{{ .Release.Namespace }}.svc
    clientConfig:
      service: {namespace: {{ quote .Release.Namespace }}, name: {{ $name }}, port: 9443, path: /evictions/{{ $secret }}}
      {{- with $certificate.authority | default (b64enc $guard.certificate.caBundle) }}
      caBundle: {{ . }}
      {{- end }}
    rules:
      - {operations: [CREATE], apiGroups: [""], apiVersions: [v1], resources: [pods/eviction]}
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: In, values: {{ toJson $guard.namespaces }}}
    {{- /* Decant's own evictions skip the webhook. The guard would allow them anyway, and an upgrade must not depend on reaching it. */}}
    matchConditions:
      - name: not-decant
        expression: request.userInfo.username != "system:serviceaccount:{{ .Release.Namespace }}:{{ include "decant.name" . }}"
    failurePolicy: {{ $guard.failurePolicy }}
    {{- /* The guard answers within 80% of this timeout, and delays a drain's last eviction for that long. */}}
    timeoutSeconds: 10
    sideEffects: NoneOnDryRun
    admissionReviewVersions: [v1]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "decant.metadata" (list . "-guard") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "decant.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports: [{port: 10250}]
      from: {{- toYaml $guard.allowFrom | nindent 8 }}
    {{- /* A NetworkPolicy closes every port that it does not list, so the other ports are opened here. */}}
    - ports: [{port: 9090}{{ if .Values.api.enabled }}, {port: 8443}{{ end }}]
{{- end }}
