{{/*
Renders a server's certificate: a cert-manager Certificate, a Secret that Helm generates, or nothing if the user
provides a Secret. It takes a dict with the keys root, server, service and settings. If Helm generates the certificate,
it adds the key authority to the dict, with the CA certificate in base64.
*/}}
{{- define "decant.certificate" -}}
{{- $suffix := printf "-%s-tls" .server }}
{{- $secret := print (include "decant.name" .root) $suffix }}
{{- $host := printf "%s.%s.svc" .service .root.Release.Namespace }}
{{- $names := concat (list $host (print $host ".cluster.local") (trimSuffix ".svc" $host) .service) (.settings.extraNames | default list) }}
{{- if .settings.issuer }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {{- include "decant.metadata" (list .root $suffix) | nindent 2 }}
spec:
  secretName: {{ $secret }}
  dnsNames: {{ toJson $names }}
  issuerRef: {{ toJson .settings.issuer }}
{{- else if not .settings.secret }}
{{- $earlier := lookup "v1" "Secret" .root.Release.Namespace $secret }}
{{- $data := $earlier.data }}
{{- if ne (dig "metadata" "annotations" "decant/names" "" $earlier) (join "," $names) }}
  {{- $authority := genCA (print "decant " .server " authority") 3650 }}
  {{- $pair := genSignedCert .service nil $names 3650 $authority }}
  {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $pair.Cert) "tls.key" (b64enc $pair.Key) }}
{{- end }}
{{- $_ := set . "authority" (get $data "ca.crt") }}
---
apiVersion: v1
kind: Secret
metadata: {{- include "decant.metadata" (list .root $suffix) | nindent 2 }}
  annotations:
    decant/names: {{ join "," $names | quote }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- end }}
