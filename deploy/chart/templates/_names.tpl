{{/* Short enough for the suffixes that the chart and a StatefulSet add. */}}
{{- define "petveil.name" -}}
{{- ternary .Release.Name (print .Release.Name "-petveil") (contains "petveil" .Release.Name) | trunc 41 | trimSuffix "-" -}}
{{- end }}

{{- define "petveil.release" -}}
app.kubernetes.io/name: petveil
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* This and the next take (list $ COMPONENT). */}}
{{- define "petveil.selector" -}}
{{ include "petveil.release" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "petveil.metadata" -}}
{{- $ := first . -}}
name: {{ include "petveil.name" $ }}-{{ last . }}
namespace: {{ $.Release.Namespace | quote }}
labels:
  {{- include "petveil.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $.Release.Service }}
{{- end }}

{{- define "petveil.schedulerAddress" -}}
tls://{{ include "petveil.name" . }}-scheduler:8786
{{- end }}

{{- define "petveil.prefectSecret" -}}
{{ .Values.prefect.secret | default (print (include "petveil.name" .) "-prefect") }}
{{- end }}

{{- define "petveil.postgresqlSecret" -}}
{{ .Values.postgresql.secret | default (print (include "petveil.name" .) "-postgresql") }}
{{- end }}

{{- define "petveil.resultsRoot" -}}
{{ .Values.results.url | default "/results" | trimSuffix "/" }}
{{- end }}

{{/* These give "true" or nothing. */}}
{{- define "petveil.ownsDatabase" -}}
{{ if not (or .Values.prefect.external.apiUrl .Values.postgresql.external.urlSecret) }}true{{ end }}
{{- end }}

{{- define "petveil.usesS3" -}}
{{ if or .Values.cohort.url .Values.photos.url .Values.results.url }}true{{ end }}
{{- end }}
