image:
  # Required: where you pushed the image built from deploy/Dockerfile.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# text or json
logFormat: text

controller:
  enabled: true
  replicas: 2
  # A Secret with the Postgres URL in its key `url`.
  databaseSecret: gpu-janitor-database
  # A Secret with the config file in its key `controller.toml`. That file can hold passwords.
  configSecret: ""
  # More HOST:PORT addresses for tokens, for people and nodes outside the cluster.
  advertise: []
  # Writes an Event on a pod for each warning and action. It needs the right to create Events anywhere.
  events: true
  # Sets GPUMemoryHeld on each node. It needs the right to patch the nodes' status.
  nodeConditions: true
  podAnnotations: {}
  # The Service has only the gRPC port, which is mutual TLS.
  service:
    type: ClusterIP
    annotations: {}
  # The NetworkPolicy peers that may reach the web page and metrics. Port forwarding always works.
  webClients:
    - namespaceSelector:
        matchLabels:
          kubernetes.io/metadata.name: monitoring
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []

agent:
  enabled: true
  # A Secret with a join token in its key `token`. Only a node that has not joined needs it.
  joinSecret: gpu-janitor-join
  # HOST:PORT to dial instead of the token's addresses.
  controller: ""
  allowReset: false
  observeOnly: false
  # Where to serve metrics, such as "0.0.0.0:7449".
  metrics: ""
  # The text of agent.toml.
  config: ""
  podAnnotations: {}
  # Mounts the node's /etc/passwd and /etc/group, for the names of users and teams. Turn it off on nodes that have none.
  hostPasswd: true
  # Set it to "" if the NVIDIA runtime is the nodes' default.
  runtimeClassName: nvidia
  priorityClassName: ""
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  # The GPU Operator sets this label. Set it to null to select by another.
  nodeSelector:
    nvidia.com/gpu.present: "true"
  # A tainted node can leak too.
  tolerations:
    - operator: Exists
