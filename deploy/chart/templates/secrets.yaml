{{- $made := dict "dask" (not .Values.scheduler.tlsSecret) }}
{{- $_ := set $made "prefect" (not .Values.prefect.secret) }}
{{- $_ := set $made "postgresql" (and (include "petveil.ownsDatabase" .) (not .Values.postgresql.secret)) }}
{{- range $component, $isMade := $made }}
{{- if $isMade }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "petveil.metadata" (list $ $component) | nindent 2 }}
  {{- if eq $component "postgresql" }}
  annotations:
    # The database's volume outlives the release, and opens only with this password.
    helm.sh/resource-policy: keep
  {{- end }}
data: {{ include "petveil.secretData" (list $ $component) }}
{{- end }}
{{- end }}
