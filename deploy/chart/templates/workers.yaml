{{- $probe := "httpGet: {path: /health, port: health}" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "petveil.metadata" (list . "worker") | nindent 2 }}
spec:
  replicas: {{ .Values.workers.replicas }}
  # Old and new workers must never write to one store together.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "petveil.selector" (list . "worker") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "petveil.selector" (list . "worker") | nindent 8 }}
      annotations:
        {{- include "petveil.daskChecksum" . | nindent 8 }}
    spec:
      {{- include "petveil.pod" . | nindent 6 }}
      {{- include "petveil.storageAffinity" . | nindent 6 }}
      containers:
        - name: worker
          {{- include "petveil.container" . | nindent 10 }}
          command: [dask, worker]
          args:
            - {{ include "petveil.schedulerAddress" . }}
            # A task that times out is stopped by having the nanny restart its worker.
            - --nanny
            - --nworkers=1
            - --nthreads=1
            - --worker-port=8788
            - --nanny-port=8789
            - --memory-limit=$(MEMORY_LIMIT)
            - --death-timeout=300
            {{- include "petveil.daskArguments" . | nindent 12 }}
          env:
            {{- include "petveil.daskEnvironment" . | nindent 12 }}
            {{- include "petveil.oneThread" . | nindent 12 }}
            {{- include "petveil.storageEnvironment" . | nindent 12 }}
            - name: MEMORY_LIMIT
              valueFrom: {resourceFieldRef: {resource: limits.memory}}
            # Nothing can be spilled, so a paused worker would stay paused. The nanny acts before the kernel does.
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__TARGET, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__SPILL, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE, value: "False"}
            - {name: DASK_DISTRIBUTED__WORKER__MEMORY__TERMINATE, value: "0.9"}
            - {name: DASK_DISTRIBUTED__WORKER__HTTP__ROUTES, value: "['distributed.http.health']"}
            # Dask's own threshold hands every freed array back to the kernel, to be paged in again for the next scan.
            - name: DASK_DISTRIBUTED__NANNY__PRE_SPAWN_ENVIRON
              value: "{'MALLOC_TRIM_THRESHOLD_': 134217728, 'MALLOC_MMAP_THRESHOLD_': 33554432}"
          ports:
            - {name: health, containerPort: 8787}
            - {name: worker, containerPort: 8788}
            - {name: nanny, containerPort: 8789}
          {{- /* A task can keep its worker from answering, and is given its full time first. */}}
          {{- include "petveil.restartProbes" (list $probe (add .Values.workers.timeoutSeconds 120)) | nindent 10 }}
          {{- include "petveil.readinessProbe" $probe | nindent 10 }}
          resources: {{ toJson .Values.workers.resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- include "petveil.daskMount" . | nindent 12 }}
            {{- include "petveil.storageMounts" . | nindent 12 }}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: {{ .Values.workers.scratchSize }}}
        {{- include "petveil.daskVolume" . | nindent 8 }}
        {{- include "petveil.storageVolumes" . | nindent 8 }}
