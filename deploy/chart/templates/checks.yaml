{{- /* Mistakes that span several values, and would otherwise show only at night. */}}
{{- $v := .Values }}
{{- if not $v.image.repository }}
  {{- fail "image.repository: build deploy/Dockerfile, push the image, and name it here" }}
{{- end }}
{{- range $name := list "cohort" "photos" "results" }}
  {{- $place := get $v $name }}
  {{- if and $place.claim $place.url }}
    {{- fail (print $name ": give a claim or a url, not both") }}
  {{- else if and $place.subPath (not $place.claim) }}
    {{- fail (print $name ".subPath: needs " $name ".claim") }}
  {{- end }}
{{- end }}
{{- if and $v.results.claim (has $v.results.claim (list $v.cohort.claim $v.photos.claim)) }}
  {{- fail "results.claim: must not be an input's claim, which would then be mounted for writing" }}
{{- end }}

{{- $cohortOf := dict }}
{{- range $name, $job := $v.jobs }}
  {{- if not $job }}{{ continue }}{{ end }}
  {{- if eq $job.command "simulate" }}
    {{- if $job.cohort }}{{ fail (print "jobs." $name ".cohort: a simulation has none") }}{{ end }}
  {{- else if not (or $v.cohort.claim $v.cohort.url) }}
    {{- fail "cohort: give the claim that holds the scans, or their s3:// url" }}
  {{- end }}
  {{- $out := $job.out | default $name }}
  {{- $cohort := ternary "" (print "/" ($job.cohort | default "")) (eq $job.command "simulate") }}
  {{- if and (hasKey $cohortOf $out) (ne (get $cohortOf $out) $cohort) }}
    {{- fail (print "jobs." $name ".out: only jobs on the same cohort can share the folder " $out) }}
  {{- end }}
  {{- $_ := set $cohortOf $out $cohort }}
{{- end }}
{{- if not $cohortOf }}
  {{- fail "jobs: name at least one" }}
{{- end }}

{{- if and (include "petveil.usesS3" .) (not $v.s3.secret) }}
  {{- fail "s3.secret: name a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY" }}
{{- end }}
{{- if and $v.prefect.external.apiUrl (not $v.prefect.secret) }}
  {{- fail "prefect.secret: name a Secret whose auth-string opens the existing server" }}
{{- end }}
{{- if and $v.prefect.external.apiUrl (or $v.prefect.ingress.host $v.postgresql.external.urlSecret) }}
  {{- fail "prefect.external.apiUrl: an existing server brings its own ingress and database" }}
{{- end }}
{{- if and $v.prefect.ingress.host (not $v.prefect.ingress.tlsSecret) }}
  {{- fail "prefect.ingress.tlsSecret: is needed, or the password would travel in the clear" }}
{{- end }}

{{- if $v.networkPolicy.enabled }}
  {{- range list
    (list "s3.egress" (include "petveil.usesS3" .) $v.s3.egress)
    (list "prefect.external.egress" $v.prefect.external.apiUrl $v.prefect.external.egress)
    (list "postgresql.external.egress" $v.postgresql.external.urlSecret $v.postgresql.external.egress)
    (list "prefect.allowFrom" $v.prefect.ingress.host $v.prefect.allowFrom)
  }}
    {{- if and (index . 1) (not (last .)) }}
      {{- fail (print (first .) ": is empty, so the network policies would block a connection that you asked for") }}
    {{- end }}
  {{- end }}
{{- end }}
