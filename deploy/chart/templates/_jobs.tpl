{{/* The file for `petveil serve --config`. */}}
{{- define "petveil.jobsFile" -}}
{{- $cohort := .Values.cohort.url | default "/cohort" | trimSuffix "/" }}
{{- $photos := .Values.photos.url | default (and .Values.photos.claim "/photos") }}
{{- $jobs := dict }}
{{- range $name, $given := .Values.jobs }}
  {{- if not $given }}{{ continue }}{{ end }}
  {{- $job := deepCopy $given }}
  {{- $_ := set $job "out" (print (include "petveil.resultsRoot" $) "/" ($given.out | default $name)) }}
  {{- if ne $job.command "simulate" }}
    {{- $_ := set $job "cohort" (list $cohort $given.cohort | compact | join "/") }}
  {{- end }}
  {{- if and $photos (eq $job.command "audit") (not (hasKey ($job.settings | default dict) "photos")) }}
    {{- $_ := set $job "settings" (set ($job.settings | default dict) "photos" $photos) }}
  {{- end }}
  {{- if not $job.cron }}{{ $_ := unset $job "cron" }}{{ end }}
  {{- $_ := set $jobs $name $job }}
{{- end }}
{{- toToml (dict "jobs" $jobs) }}
{{- end }}
