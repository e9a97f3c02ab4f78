{{- if not (or .Values.results.claim .Values.results.url) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "petveil.metadata" (list . "results") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.results.accessMode }}]
  {{- with .Values.results.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.results.size }}
{{- end }}
