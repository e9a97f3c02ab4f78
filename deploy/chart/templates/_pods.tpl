{{/* What every pod's spec holds. Takes (list $ USER GROUP). */}}
{{- define "petveil.podWithUser" -}}
{{- $ := first . -}}
automountServiceAccountToken: false
{{- /* A Service's variables, such as PETVEIL_PREFECT_PORT, could be taken for settings. */}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: {{ index . 1 | int64 }}
  runAsGroup: {{ last . | int64 }}
  fsGroup: {{ last . | int64 }}
  {{- /* Otherwise each mount would open every private file to the group. */}}
  fsGroupChangePolicy: OnRootMismatch
  {{- with $.Values.pods.supplementalGroups }}
  supplementalGroups: {{ toJson . }}
  {{- end }}
  seccompProfile: {type: RuntimeDefault}
{{- with $.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with $.Values.pods.nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with $.Values.pods.tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "petveil.pod" -}}
{{ include "petveil.podWithUser" (list . .Values.pods.user .Values.pods.group) }}
{{- end }}

{{- define "petveil.confined" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{- define "petveil.container" -}}
image: {{ print .Values.image.repository ":" (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{ include "petveil.confined" . }}
{{- end }}

{{- define "petveil.podAddress" -}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- end }}

{{/* Libraries would start a thread for each core of the node, whatever the pod's limit. */}}
{{- define "petveil.oneThread" -}}
- {name: OMP_NUM_THREADS, value: "1"}
- {name: OPENBLAS_NUM_THREADS, value: "1"}
{{- end }}

{{/* Takes (list ACTION SECONDS): how to ask, and for how long a started container may fail to answer. */}}
{{- define "petveil.restartProbes" -}}
startupProbe:
  {{ first . }}
  periodSeconds: 3
  timeoutSeconds: 5
  failureThreshold: 200
livenessProbe:
  {{ first . }}
  periodSeconds: 30
  timeoutSeconds: 10
  failureThreshold: {{ div (last .) 30 }}
{{- end }}

{{- define "petveil.readinessProbe" -}}
readinessProbe:
  {{ . }}
  periodSeconds: 10
  timeoutSeconds: 10
  failureThreshold: 6
{{- end }}
