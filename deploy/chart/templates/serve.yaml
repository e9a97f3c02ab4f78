{{- $probe := "httpGet: {path: /health, port: health}" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "petveil.metadata" (list . "jobs") | nindent 2 }}
data:
  jobs.toml: |
    {{- include "petveil.jobsFile" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "petveil.metadata" (list . "serve") | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "petveil.selector" (list . "serve") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "petveil.selector" (list . "serve") | nindent 8 }}
      annotations:
        checksum/jobs: {{ include "petveil.jobsFile" . | sha256sum | quote }}
        {{- include "petveil.daskChecksum" . | nindent 8 }}
        {{- include "petveil.prefectChecksum" . | nindent 8 }}
    spec:
      {{- include "petveil.pod" . | nindent 6 }}
      {{- include "petveil.storageAffinity" . | nindent 6 }}
      # Time to stop a run, free its folder and tell Prefect.
      terminationGracePeriodSeconds: 60
      containers:
        - name: serve
          {{- include "petveil.container" . | nindent 10 }}
          command: [petveil, serve]
          args:
            - --config=/etc/petveil/jobs/jobs.toml
            - --health-host=$(POD_IP)
            - --health-port=8080
          env:
            {{- include "petveil.podAddress" . | nindent 12 }}
            {{- include "petveil.oneThread" . | nindent 12 }}
            {{- include "petveil.storageEnvironment" . | nindent 12 }}
            - name: PREFECT_API_URL
              value: {{ .Values.prefect.external.apiUrl | default (printf "http://%s-prefect:4200/api" (include "petveil.name" .)) | quote }}
            - name: PREFECT_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: {{ include "petveil.prefectSecret" . | quote }}, key: auth-string}}
            # Here and not in the jobs file, so that a command given through `kubectl exec` uses the workers too.
            - {name: PETVEIL_COMPUTE__SCHEDULER, value: {{ include "petveil.schedulerAddress" . | quote }}}
            - {name: PETVEIL_COMPUTE__TLS__CA, value: /etc/petveil/dask/ca.crt}
            - {name: PETVEIL_COMPUTE__TLS__CERTIFICATE, value: /etc/petveil/dask/tls.crt}
            - {name: PETVEIL_COMPUTE__TLS__KEY, value: /etc/petveil/dask/tls.key}
            - {name: PETVEIL_COMPUTE__TIMEOUT_SECONDS, value: {{ .Values.workers.timeoutSeconds | int64 | quote }}}
            - {name: PETVEIL_COMPUTE__RETRIES, value: {{ .Values.workers.retries | int64 | quote }}}
          ports:
            - {name: health, containerPort: 8080}
          {{- include "petveil.restartProbes" (list $probe 120) | nindent 10 }}
          {{- include "petveil.readinessProbe" $probe | nindent 10 }}
          resources: {{ toJson .Values.serve.resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: jobs, mountPath: /etc/petveil/jobs, readOnly: true}
            {{- include "petveil.daskMount" . | nindent 12 }}
            {{- include "petveil.storageMounts" . | nindent 12 }}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: {{ .Values.workers.scratchSize }}}
        - name: jobs
          configMap: {name: {{ include "petveil.name" . }}-jobs}
        {{- include "petveil.daskVolume" . | nindent 8 }}
        {{- include "petveil.storageVolumes" . | nindent 8 }}
