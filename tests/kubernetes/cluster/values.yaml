image: {repository: localhost/gpu-janitor, tag: today}
agent:
  metrics: 0.0.0.0:7449
  config: |
    owner_label = "example.com/owner"
    owner_annotation = "example.com/submitted-by"
  podAnnotations: {example.com/part: agent}
controller:
  podAnnotations: {example.com/part: controller}
