# docs/operating.md explains these. You must give image.repository, and cohort.claim or cohort.url.

image:
  repository: ""  # where you pushed the image that deploy/Dockerfile builds
  tag: ""  # by default the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []  # names of Secrets

# A PersistentVolumeClaim, mounted read-only at /cohort, or an s3:// URL.
cohort:
  claim: ""
  subPath: ""
  url: ""

# Distractors for every audit job, if given. Mounted read-only at /photos.
photos:
  claim: ""
  subPath: ""
  url: ""

# Each job gets a folder here. With neither a claim nor an s3:// URL, the chart makes a claim that outlives the release.
results:
  claim: ""
  url: ""
  size: 100Gi
  storageClass: ""
  # ReadWriteOnce keeps the workers on one node. Say ReadWriteMany if the volume allows it.
  accessMode: ReadWriteOnce

s3:
  secret: ""  # a Secret with AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY
  endpoint: ""  # empty for Amazon's own
  region: us-east-1
  caConfigMap: ""  # a ConfigMap with ca.crt, if a private authority signed the endpoint's certificate
  egress: []  # NetworkPolicy egress rules that reach it

# A job may also have `cohort` (a folder or manifest inside the cohort), `out` (its folder in the results, by default
# its name) and `settings` (as in a --config file). With no `cron`, it runs when started by hand. null removes a job.
jobs:
  nightly:
    command: audit
    cron: "0 2 * * *"
    timezone: UTC
  release:
    command: deface
  readers:
    command: simulate

# Starts the runs, plans them, ranks the matches and writes the reports.
serve:
  resources:
    requests: {cpu: 100m, memory: 384Mi}
    limits: {cpu: "2", memory: 2Gi}

workers:
  replicas: 2
  timeoutSeconds: 900  # for one task
  retries: 2
  scratchSize: 2Gi
  resources:
    requests: {cpu: "1", memory: 1280Mi}
    limits: {cpu: "2", memory: 3Gi}

scheduler:
  tlsSecret: ""  # a Secret with ca.crt, tls.crt and tls.key; by default the chart makes one
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {cpu: "1", memory: 512Mi}

prefect:
  secret: ""  # a Secret whose `auth-string` is USER:PASSWORD; by default the chart makes one
  # An existing server, in place of the chart's own and its database.
  external:
    apiUrl: ""
    egress: []
  ingress:
    host: ""
    className: ""
    tlsSecret: ""
    annotations: {}
  allowFrom: []  # NetworkPolicy peers that may reach the UI, such as the ingress controller
  resources:
    requests: {cpu: 100m, memory: 320Mi}
    limits: {cpu: "2", memory: 1Gi}

postgresql:
  secret: ""  # a Secret with `password`; by default the chart makes one
  # An existing database, in place of the chart's own.
  external:
    urlSecret: ""  # a Secret whose `url` is postgresql+asyncpg://USER:PASSWORD@HOST/DATABASE
    egress: []
  image: postgres:18-bookworm
  user: 999  # the id of that image's postgres user
  size: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: 50m, memory: 160Mi}
    limits: {cpu: "1", memory: 512Mi}

networkPolicy:
  enabled: true
  dns:  # NetworkPolicy peers that answer the cluster's DNS queries
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: kube-system}
      podSelector:
        matchLabels: {k8s-app: kube-dns}

pods:
  user: 10001
  group: 10001
  supplementalGroups: []  # any group that is needed to read the cohort
  nodeSelector: {}
  tolerations: []
