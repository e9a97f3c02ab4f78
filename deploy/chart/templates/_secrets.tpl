{{/*
The data of a Secret that the chart makes, as JSON. Takes (list $ COMPONENT).
What the cluster holds already is kept. What is new is remembered, so that every template sees the same.
*/}}
{{- define "petveil.secretData" -}}
{{- $ := first . }}
{{- $component := last . }}
{{- $memo := print "secret-" $component }}
{{- if not (hasKey $ $memo) }}
  {{- $name := print (include "petveil.name" $) "-" $component }}
  {{- $data := (lookup "v1" "Secret" $.Release.Namespace $name).data }}
  {{- if $data }}
  {{- else if eq $component "prefect" }}
    {{- $data = dict "auth-string" (print "petveil:" (randAlphaNum 32) | b64enc) }}
  {{- else if eq $component "postgresql" }}
    {{- $data = dict "password" (randAlphaNum 32 | b64enc) }}
  {{- else }}
    {{- /* The authority's key is thrown away, so no second certificate can ever be signed. */}}
    {{- $authority := genCA (print $name "-ca") 3650 }}
    {{- $signed := genSignedCert $name nil (list $name) 3650 $authority }}
    {{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $signed.Cert) "tls.key" (b64enc $signed.Key) }}
  {{- end }}
  {{- $_ := set $ $memo $data }}
{{- end }}
{{- get $ $memo | toJson }}
{{- end }}

{{/* Pod annotations that change when the chart makes a Secret anew, so that all who share it restart together. */}}
{{- define "petveil.daskChecksum" -}}
checksum/dask: {{ .Values.scheduler.tlsSecret | default (include "petveil.secretData" (list . "dask")) | sha256sum | quote }}
{{- end }}

{{- define "petveil.prefectChecksum" -}}
checksum/prefect: {{ .Values.prefect.secret | default (include "petveil.secretData" (list . "prefect")) | sha256sum | quote }}
{{- end }}

{{- define "petveil.daskVolume" -}}
- name: dask-tls
  secret:
    secretName: {{ .Values.scheduler.tlsSecret | default (print (include "petveil.name" .) "-dask") | quote }}
    defaultMode: 0440
{{- end }}

{{- define "petveil.daskMount" -}}
- {name: dask-tls, mountPath: /etc/petveil/dask, readOnly: true}
{{- end }}

{{- define "petveil.daskArguments" -}}
- --host=$(POD_IP)
- --protocol=tls
- --tls-ca-file=/etc/petveil/dask/ca.crt
- --tls-cert=/etc/petveil/dask/tls.crt
- --tls-key=/etc/petveil/dask/tls.key
- --no-dashboard
- --dashboard-address=$(POD_IP):8787
{{- end }}

{{- define "petveil.daskEnvironment" -}}
{{ include "petveil.podAddress" . }}
- {name: DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION, value: "True"}
- {name: DASK_DISTRIBUTED__WORKER__PROFILE__ENABLED, value: "False"}
- {name: DASK_DISTRIBUTED__ADMIN__TICK__INTERVAL, value: 500ms}
- {name: DASK_DISTRIBUTED__ADMIN__SYSTEM_MONITOR__INTERVAL, value: 10s}
{{- end }}
