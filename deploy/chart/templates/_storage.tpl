{{/* How `serve` and the workers reach the cohort, the photos and the results. No other pod can. */}}

{{- define "petveil.storageVolumes" -}}
{{- range $name := list "cohort" "photos" }}
{{- with (get $.Values $name).claim }}
{{- if not (and (eq $name "photos") (eq . $.Values.cohort.claim)) }}
{{- /* Read-only here too, or the kubelet would give the files to fsGroup. */}}
- name: {{ $name }}
  persistentVolumeClaim: {claimName: {{ quote . }}, readOnly: true}
{{- end }}
{{- end }}
{{- end }}
{{- if not .Values.results.url }}
- name: results
  persistentVolumeClaim: {claimName: {{ .Values.results.claim | default (print (include "petveil.name" .) "-results") | quote }}}
{{- end }}
{{- with .Values.s3.caConfigMap }}
- name: s3-ca
  configMap: {name: {{ quote . }}}
{{- end }}
{{- end }}

{{- define "petveil.storageMounts" -}}
{{- range $name := list "cohort" "photos" }}
{{- $input := get $.Values $name }}
{{- if $input.claim }}
{{- /* A pod that lists one claim as two volumes may never start. */}}
- name: {{ ternary "cohort" $name (eq $input.claim $.Values.cohort.claim) }}
  mountPath: /{{ $name }}
  readOnly: true
  {{- with $input.subPath }}
  subPath: {{ quote . }}
  {{- end }}
{{- end }}
{{- end }}
{{- if not .Values.results.url }}
- {name: results, mountPath: /results}
{{- end }}
{{- if .Values.s3.caConfigMap }}
- {name: s3-ca, mountPath: /etc/petveil/s3, readOnly: true}
{{- end }}
{{- end }}

{{- define "petveil.storageEnvironment" -}}
- {name: AWS_EC2_METADATA_DISABLED, value: "true"}
{{- if include "petveil.usesS3" . }}
{{- range list "AWS_ACCESS_KEY_ID" "AWS_SECRET_ACCESS_KEY" }}
- name: {{ . }}
  valueFrom: {secretKeyRef: {name: {{ quote $.Values.s3.secret }}, key: {{ . }}}}
{{- end }}
- {name: AWS_DEFAULT_REGION, value: {{ quote .Values.s3.region }}}
{{- with .Values.s3.endpoint }}
- {name: AWS_ENDPOINT_URL, value: {{ quote . }}}
{{- end }}
{{- if .Values.s3.caConfigMap }}
- {name: AWS_CA_BUNDLE, value: /etc/petveil/s3/ca.crt}
{{- end }}
{{- end }}
{{- end }}

{{/* A ReadWriteOnce volume attaches to one node, so its pods follow whichever of them is placed first. */}}
{{- define "petveil.storageAffinity" -}}
{{- if and (not .Values.results.url) (eq .Values.results.accessMode "ReadWriteOnce") -}}
affinity:
  podAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchLabels:
            {{- include "petveil.release" . | nindent 12 }}
          matchExpressions:
            - {key: app.kubernetes.io/component, operator: In, values: [serve, worker]}
{{- end }}
{{- end }}
