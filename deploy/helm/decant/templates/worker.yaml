{{- include "decant.checks" . }}
{{- $secrets := include "decant.secrets" . | fromYaml }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "decant.metadata" (list . "") | nindent 2 }}
data:
  decant.yaml: | {{- include "decant.config" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "decant.metadata" (list . "") | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels: {{- include "decant.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "decant.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- /* The worker reads its configuration only at startup, so the checksum restarts the pods when it changes. */}}
      annotations: {{- merge (dict "checksum/config" (include "decant.config" . | sha256sum)) .Values.podAnnotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "decant.name" . }}
      enableServiceLinks: false
      {{- /* A worker needs 5 s to leave the Services and 10 s to hand over its activities. The rest is a margin. */}}
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      tolerations: {{- include "decant.tolerations" . | nindent 8 }}
      {{- /* Spreading is only a preference, so that an evicted worker can still be scheduled while most nodes are cordoned. */}}
      topologySpreadConstraints:
        {{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
        - topologyKey: {{ . }}
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "decant.selector" $ | nindent 14 }}
          matchLabelKeys: [pod-template-hash]
        {{- end }}
      {{- range $field := list "nodeSelector" "affinity" "priorityClassName" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      containers:
        - name: decant
          image: {{ print .Values.image.repository ":" .Values.image.tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - worker
            - --output=json
            - --metrics=:9090
            {{- if .Values.api.enabled }}
            - --api=:8443
            {{- end }}
            {{- if .Values.guard.enabled }}
            {{- /* A private GKE cluster's firewall lets the control plane reach only this port and 443. */}}
            - --guard=:10250
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
            {{- if .Values.api.enabled }}
            - {name: api, containerPort: 8443}
            {{- end }}
            {{- if .Values.guard.enabled }}
            - {name: guard, containerPort: 10250}
            {{- end }}
          env: {{- concat (include "decant.env" . | fromYamlArray) (.Values.env | default list) | toYaml | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
          {{- /* The sleep lets the pod leave the Services first. Otherwise an eviction could be sent to a worker that has stopped listening, and miss the guard. */}}
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          {{- end }}
          resources: {{- toYaml (.Values.resources | default dict) | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: decant-config, mountPath: /etc/decant/config, readOnly: true}
            {{- range $folder, $_ := $secrets }}
            - {name: decant-{{ $folder }}, mountPath: /etc/decant/{{ $folder }}, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: decant-config
          configMap: {name: {{ include "decant.name" . }}}
        {{- range $folder, $secret := $secrets }}
        - name: decant-{{ $folder }}
          secret: {secretName: {{ quote $secret }}}
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "decant.metadata" (list . "") | nindent 2 }}
spec:
  maxUnavailable: 1
  {{- /* Workers that cannot start must not block a drain. */}}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "decant.selector" . | nindent 6 }}
