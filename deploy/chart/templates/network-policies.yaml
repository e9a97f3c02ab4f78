{{- if .Values.networkPolicy.enabled }}
{{- /* Every connection between the pods: from, to, port. All else is refused, in both directions. */}}
{{- $links := list
  (list "serve" "scheduler" 8786)
  (list "worker" "scheduler" 8786)
  (list "scheduler" "worker" 8788)
  (list "scheduler" "worker" 8789)
}}
{{- $components := list "serve" "scheduler" "worker" }}
{{- if not .Values.prefect.external.apiUrl }}
  {{- $components = append $components "prefect" }}
  {{- $links = append $links (list "serve" "prefect" 4200) }}
{{- end }}
{{- if include "petveil.ownsDatabase" . }}
  {{- $components = append $components "postgresql" }}
  {{- $links = append $links (list "prefect" "postgresql" 5432) }}
{{- end }}

{{- $dns := dict "to" .Values.networkPolicy.dns "ports" (list (dict "port" 53 "protocol" "UDP") (dict "port" 53 "protocol" "TCP")) }}
{{- $egressOf := dict
  "serve" (concat (list $dns) .Values.s3.egress .Values.prefect.external.egress)
  "worker" (concat (list $dns) .Values.s3.egress)
  "prefect" (concat (list $dns) .Values.postgresql.external.egress)
}}

{{- range $component := $components }}
{{- $ingress := list }}
{{- $egress := get $egressOf $component | default list }}
{{- range $links }}
  {{- $ports := list (dict "port" (last .) "protocol" "TCP") }}
  {{- if eq (first .) $component }}
    {{- $labels := include "petveil.selector" (list $ (index . 1)) | fromYaml }}
    {{- $egress = append $egress (dict "to" (list (dict "podSelector" (dict "matchLabels" $labels))) "ports" $ports) }}
  {{- else if eq (index . 1) $component }}
    {{- $labels := include "petveil.selector" (list $ (first .)) | fromYaml }}
    {{- $ingress = append $ingress (dict "from" (list (dict "podSelector" (dict "matchLabels" $labels))) "ports" $ports) }}
  {{- end }}
{{- end }}
{{- if and (eq $component "prefect") $.Values.prefect.allowFrom }}
  {{- $ingress = append $ingress (dict "from" $.Values.prefect.allowFrom "ports" (list (dict "port" 4200 "protocol" "TCP"))) }}
{{- end }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "petveil.metadata" (list $ $component) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "petveil.selector" (list $ $component) | nindent 6 }}
  policyTypes: [Ingress, Egress]
  {{- with $ingress }}
  ingress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
  {{- with $egress }}
  egress:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
