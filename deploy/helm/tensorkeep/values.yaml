image:
  # Where you pushed the image that the Dockerfile builds.
  repository: tensorkeep
  # By default, the chart's appVersion.
  tag: ""
  pullSecrets: []

tls:
  # Required: a Secret with tls.crt and tls.key. A renewed one needs no restart.
  secret: ""
  # Admit only clients whose certificate its ca.crt signed. The probes then only open a connection.
  requireClientCertificates: false
# Required: the hash from `tensorkeep-server new-token` or make-secrets.sh.
adminTokenSha256: ""
# Lets the server run without those two, on a network that you trust.
insecure: false

# How long running calls may go on once a pod is told to stop.
drainSeconds: 20
# Other keys of the server's configuration, such as `capacity: 2TB`.
settings:
  log-format: json

# For one server, which keeps everything on one volume.
persistence:
  size: 100Gi
  storageClass: ""
service:
  type: ClusterIP
  annotations: {}

# The pods' service account. With neither `create` nor `name`, they have the namespace's default.
serviceAccount:
  create: false
  # An account that exists, or the name of the one to create, which by default is the release's.
  name: ""
  # For the one to create, such as `eks.amazonaws.com/role-arn`.
  annotations: {}
  # The server never calls the Kubernetes API, and web identity has a token of its own.
  # A sidecar may need this.
  automountToken: false

# For any number of stateless servers, over a database and a bucket that both exist.
cluster:
  enabled: false
  replicas: 3
  # postgresql://USER@HOST/DATABASE
  catalog: ""
  # A Secret with the key `password`.
  catalogSecret: ""
  # s3://BUCKET/PREFIX
  store: ""
  s3:
    # By default, AWS.
    endpoint: ""
    region: ""
    # path or virtual
    addressing: ""
    # Neither of these is needed if the keys come through serviceAccount, extraEnv or extraEnvFrom.
    # A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN.
    keysSecret: ""
    # A Secret whose key `credentials` is an AWS credentials file, which can change while pods run.
    credentialsFileSecret: ""
  # For segments on their way to the bucket, which take up to about 4 GiB, and for `s3-cache`.
  scratchSize: 9Gi

# A second container in each server's pod, which serves checkpoints to Hugging Face clients.
# It has the server's certificate, and no token: it passes each caller's on.
gateway:
  enabled: false
  # In the pod and on the Service.
  port: 7472
  # The flags --byte-order, --cast and --model of `tensorkeep gateway`.
  byteOrder: ""
  cast: ""
  model: ""
  # A DNS name in the certificate; by default the Service's, SERVICE.NAMESPACE.svc.
  # Inside the pod, it resolves to loopback.
  serverName: ""
  # Verify that certificate with the system's authorities, and not with ca.crt in tls.secret.
  publicAuthority: false
  # Required with tls.requireClientCertificates: a Secret with the tls.crt and tls.key that the
  # gateway presents to the server. Its own callers then need certificates too.
  clientCertificateSecret: ""
  resources:
    requests: {cpu: 500m, memory: 512Mi}

# A ServiceMonitor and the alert rules, for the Prometheus operator.
monitoring:
  enabled: false
  # A Secret whose key `token` has the right *=read.
  tokenSecret: ""
  # A name in the certificate. Its authority is ca.crt in tls.secret.
  serverName: tensorkeep
  # What your Prometheus selects monitors and rules by.
  labels: {}

resources:
  requests: {cpu: "1", memory: 1Gi}
nodeSelector: {}
tolerations: []
affinity: {}
podAnnotations: {}
podLabels: {}

# These lists take Kubernetes' own fields, and are added to what the chart makes.
# For the server's container:
extraEnv: []
extraEnvFrom: []
extraVolumeMounts: []
# For the pod. The names data, tmp, tls, s3, gateway-tmp and gateway-tls are taken.
extraVolumes: []
# Containers beside the server. Like it, they run as user 7470 unless they say otherwise.
sidecars: []
# A sidecar that must be up before the server, such as a source of keys or a database proxy, goes
# here with `restartPolicy: Always`.
initContainers: []
