{{- $probe := "httpGet: {path: /health, port: health}" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "petveil.metadata" (list . "scheduler") | nindent 2 }}
spec:
  selector:
    {{- include "petveil.selector" (list . "scheduler") | nindent 4 }}
  ports:
    - {name: tls, port: 8786, targetPort: tls}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "petveil.metadata" (list . "scheduler") | nindent 2 }}
spec:
  replicas: 1
  # Two schedulers behind one Service would split the workers between them.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "petveil.selector" (list . "scheduler") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "petveil.selector" (list . "scheduler") | nindent 8 }}
      annotations:
        {{- include "petveil.daskChecksum" . | nindent 8 }}
    spec:
      {{- include "petveil.pod" . | nindent 6 }}
      containers:
        - name: scheduler
          {{- include "petveil.container" . | nindent 10 }}
          command: [dask, scheduler]
          args:
            - --port=8786
            {{- include "petveil.daskArguments" . | nindent 12 }}
          env:
            {{- include "petveil.daskEnvironment" . | nindent 12 }}
            {{- include "petveil.oneThread" . | nindent 12 }}
            # petveil decides what is tried again. Dask would hand a scan that kills its worker to three more.
            - {name: DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES, value: "0"}
            - {name: DASK_DISTRIBUTED__SCHEDULER__WORK_STEALING, value: "False"}
            # A task can silence its worker, and is given its full time first. Dask would wait five minutes.
            - {name: DASK_DISTRIBUTED__SCHEDULER__WORKER_TTL, value: {{ add .Values.workers.timeoutSeconds 120 }}s}
            # The other pages ask for no certificate, and one is a proxy.
            - {name: DASK_DISTRIBUTED__SCHEDULER__HTTP__ROUTES, value: "['distributed.http.health']"}
          ports:
            - {name: tls, containerPort: 8786}
            - {name: health, containerPort: 8787}
          {{- include "petveil.restartProbes" (list $probe 120) | nindent 10 }}
          {{- include "petveil.readinessProbe" $probe | nindent 10 }}
          resources: {{ toJson .Values.scheduler.resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- include "petveil.daskMount" . | nindent 12 }}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 256Mi}
        {{- include "petveil.daskVolume" . | nindent 8 }}
