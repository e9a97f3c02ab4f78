{{- if include "petveil.ownsDatabase" . }}
{{- $probe := "exec: {command: [pg_isready, --quiet]}" -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "petveil.metadata" (list . "postgresql") | nindent 2 }}
spec:
  selector:
    {{- include "petveil.selector" (list . "postgresql") | nindent 4 }}
  ports:
    - {name: postgresql, port: 5432, targetPort: postgresql}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "petveil.metadata" (list . "postgresql") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "petveil.name" . }}-postgresql
  selector:
    matchLabels:
      {{- include "petveil.selector" (list . "postgresql") | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "petveil.selector" (list . "postgresql") | nindent 8 }}
    spec:
      {{- include "petveil.podWithUser" (list . .Values.postgresql.user .Values.postgresql.user) | nindent 6 }}
      terminationGracePeriodSeconds: 60
      containers:
        - name: postgresql
          image: {{ quote .Values.postgresql.image }}
          {{- include "petveil.confined" . | nindent 10 }}
          command: [bash, -euc]
          args:
            # The database is made beside its place and then moved, so an interrupted first start leaves no half of one.
            - |
              if [ ! -d "$PGDATA" ]; then
                rm -rf "$PGDATA.new"
                initdb --pgdata="$PGDATA.new" --username="$PGUSER" --pwfile=<(printenv PGPASSWORD) \
                  --auth=scram-sha-256 --encoding=UTF8 --locale=C.UTF-8 --no-instructions
                echo "host all all all scram-sha-256" >> "$PGDATA.new/pg_hba.conf"
                echo "CREATE DATABASE $PGDATABASE" | postgres --single -D "$PGDATA.new" -c exit_on_error=on postgres
                mv "$PGDATA.new" "$PGDATA"
              fi
              chmod 700 "$PGDATA"
              exec postgres -c listen_addresses="$POD_IP" -c unix_socket_directories="$PGHOST"
          env:
            {{- include "petveil.podAddress" . | nindent 12 }}
            - {name: PGDATA, value: /var/lib/postgresql/prefect}
            # With these, psql and pg_dump need no options under `kubectl exec`.
            - {name: PGHOST, value: /tmp}
            - {name: PGDATABASE, value: prefect}
            - {name: PGUSER, value: prefect}
            - name: PGPASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "petveil.postgresqlSecret" . | quote }}, key: password}}
          ports:
            - {name: postgresql, containerPort: 5432}
          {{- include "petveil.restartProbes" (list $probe 300) | nindent 10 }}
          {{- include "petveil.readinessProbe" $probe | nindent 10 }}
          resources: {{ toJson .Values.postgresql.resources }}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            - {name: data, mountPath: /var/lib/postgresql}
      volumes:
        - name: scratch
          emptyDir: {sizeLimit: 256Mi}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.postgresql.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.postgresql.size }}
{{- end }}
