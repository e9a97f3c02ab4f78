{{- if not .Values.prefect.external.apiUrl }}
{{- $name := include "petveil.name" . -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "petveil.metadata" (list . "prefect") | nindent 2 }}
spec:
  selector:
    {{- include "petveil.selector" (list . "prefect") | nindent 4 }}
  ports:
    - {name: http, port: 4200, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "petveil.metadata" (list . "prefect") | nindent 2 }}
spec:
  replicas: 1
  # A new server migrates the database as it starts, under the feet of an old one.
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "petveil.selector" (list . "prefect") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "petveil.selector" (list . "prefect") | nindent 8 }}
      annotations:
        {{- include "petveil.prefectChecksum" . | nindent 8 }}
    spec:
      {{- include "petveil.pod" . | nindent 6 }}
      {{- if include "petveil.ownsDatabase" . }}
      initContainers:
        - name: wait-for-database
          image: {{ quote .Values.postgresql.image }}
          {{- include "petveil.confined" . | nindent 10 }}
          command: [sh, -c, "until pg_isready --host={{ $name }}-postgresql --username=prefect; do sleep 1; done"]
          resources: {{ toJson .Values.prefect.resources }}
      {{- end }}
      containers:
        - name: prefect
          {{- include "petveil.container" . | nindent 10 }}
          command: [prefect, server, start]
          # Not the pod's address alone: `kubectl port-forward` arrives on loopback.
          args: [--host=0.0.0.0, --port=4200, --analytics-off]
          env:
            - name: PREFECT_SERVER_API_AUTH_STRING
              valueFrom: {secretKeyRef: {name: {{ include "petveil.prefectSecret" . | quote }}, key: auth-string}}
            - {name: PREFECT_SERVER_UI_API_URL, value: /api}
            - {name: PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT, value: "false"}
            - {name: PREFECT_SERVER_REGISTER_BLOCKS_ON_START, value: "false"}
            {{- with .Values.postgresql.external.urlSecret }}
            - name: PREFECT_SERVER_DATABASE_CONNECTION_URL
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
            {{- else }}
            - {name: PREFECT_SERVER_DATABASE_DRIVER, value: postgresql+asyncpg}
            - {name: PREFECT_SERVER_DATABASE_HOST, value: {{ $name }}-postgresql}
            - {name: PREFECT_SERVER_DATABASE_PORT, value: "5432"}
            - {name: PREFECT_SERVER_DATABASE_NAME, value: prefect}
            - {name: PREFECT_SERVER_DATABASE_USER, value: prefect}
            - name: PREFECT_SERVER_DATABASE_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "petveil.postgresqlSecret" . | quote }}, key: password}}
            {{- end }}
          ports:
            - {name: http, containerPort: 4200}
          {{- include "petveil.restartProbes" (list "httpGet: {path: /api/health, port: http}" 120) | nindent 10 }}
          {{- include "petveil.readinessProbe" "httpGet: {path: /api/ready, port: http}" | nindent 10 }}
          resources: {{ toJson .Values.prefect.resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 256Mi}
{{- with .Values.prefect.ingress }}
{{- if .host }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "petveil.metadata" (list $ "prefect") | nindent 2 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  tls:
    - {hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}
  rules:
    - host: {{ quote .host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: {service: {name: {{ $name }}-prefect, port: {name: http}}}
{{- end }}
{{- end }}
{{- end }}
