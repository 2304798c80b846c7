# Takes the branches of the chart that its defaults do not.
image: {repository: gpu-janitor, tag: "1", pullSecrets: [pull]}
logFormat: json
controller:
  configSecret: controller-config
  advertise: ["janitor.example.org:7447"]
  service: {type: LoadBalancer, annotations: {example.org/internal: "true"}}
  webClients: []
  events: false
  nodeConditions: false
  podAnnotations: {example.org/team: ops}
  nodeSelector: {pool: system}
  tolerations: [{key: system, operator: Exists}]
agent:
  controller: "janitor.example.org:7447"
  allowReset: true
  metrics: "[::]:7449"
  config: |
    idle_after = "2h"
    system_programs = ["/opt/monitor"]
  podAnnotations: {example.org/team: ops}
  hostPasswd: false
  runtimeClassName: ""
  priorityClassName: system-node-critical
  nodeSelector: {nvidia.com/gpu.present: null, pool: gpu}
