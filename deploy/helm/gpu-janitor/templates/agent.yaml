{{- if .Values.agent.enabled }}
{{- $agent := .Values.agent }}
{{- $self := list . "agent" }}
{{- $metricsPort := $agent.metrics | default "" | splitList ":" | last }}
{{- if and $agent.allowReset $agent.observeOnly }}
{{- fail "agent.allowReset and agent.observeOnly exclude each other: set only one" }}
{{- end }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "janitor.metadata" $self | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "janitor.selector" $self | nindent 6 }}
  updateStrategy:
    # No surge: one agent at a time can lock a node's state.
    rollingUpdate: {maxUnavailable: 10%}
  template:
    metadata:
      labels:
        {{- include "janitor.selector" $self | nindent 8 }}
      annotations:
        checksum/config: {{ $agent.config | default "" | sha256sum | quote }}
        {{- with $metricsPort }}
        prometheus.io/scrape: "true"
        prometheus.io/port: {{ quote . }}
        {{- end }}
        {{- with $agent.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "janitor.pod" $self | nindent 6 }}
      automountServiceAccountToken: false
      # To upgrade the driver, the GPU Operator changes this label, and waits for the GPU's clients to leave.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: nvidia.com/gpu.deploy.client, operator: DoesNotExist}]
              - matchExpressions: [{key: nvidia.com/gpu.deploy.client, operator: In, values: ["true"]}]
      # The driver lists only the processes of its caller's pid namespace.
      hostPID: true
      # A stopping agent gives the order in hand 30 s.
      terminationGracePeriodSeconds: 45
      containers:
        - name: agent
          {{- include "janitor.image" . | nindent 10 }}
          command: [janitor-agent, run]
          args:
            - --join-file=/etc/gpu-janitor/join/token
            - --log-format={{ .Values.logFormat }}
            {{- with $agent.metrics }}
            - --metrics={{ . }}
            {{- end }}
            {{- if $agent.allowReset }}
            - --allow-reset
            {{- end }}
            {{- if $agent.observeOnly }}
            - --observe-only
            {{- end }}
          # Settings are variables where `doctor`, `ready` and janitorctl need them too, under `kubectl exec`.
          env:
            - {name: JANITOR_STATE_DIR, value: /var/lib/gpu-janitor/agent}
            - {name: JANITOR_SOCKET, value: /run/gpu-janitor/agent.sock}
            - {name: JANITOR_DEV_ROOT, value: /host/dev}
            {{- with $agent.controller }}
            - {name: JANITOR_CONTROLLER, value: {{ quote . }}}
            {{- end }}
            {{- if $agent.config }}
            - {name: JANITOR_AGENT_CONFIG, value: /etc/gpu-janitor/config/agent.toml}
            {{- end }}
            - name: JANITOR_NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # The toolkit then injects the driver's libraries, and no nvidia.com/gpu is taken from jobs.
            - {name: NVIDIA_VISIBLE_DEVICES, value: all}
            - {name: NVIDIA_DRIVER_CAPABILITIES, value: "compute,utility"}
          {{- with $metricsPort }}
          ports:
            - {name: metrics, containerPort: {{ . }}}
          {{- end }}
          readinessProbe:
            exec: {command: [janitor-agent, ready]}
            timeoutSeconds: 10
          resources:
            {{- toYaml $agent.resources | nindent 12 }}
          securityContext:
            # Capabilities are not enough: the device cgroup, AppArmor and SELinux would each hide something.
            privileged: true
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
          volumeMounts:
            - {name: state, mountPath: /var/lib/gpu-janitor/agent}
            - {name: socket, mountPath: /run/gpu-janitor}
            # The container's own /dev is a copy, which misses a device file that is made later.
            - {name: dev, mountPath: /host/dev}
            # The GPU Operator's driver container mounts its own files, with the devices, below this.
            - {name: operator, mountPath: /host/run/nvidia, mountPropagation: HostToContainer, readOnly: true}
            # A reset's preflight reads this beside --dev-root.
            - {name: modules, mountPath: /host/sys/module, readOnly: true}
            - {name: join, mountPath: /etc/gpu-janitor/join, readOnly: true}
            {{- if $agent.hostPasswd }}
            - {name: passwd, mountPath: /etc/passwd, readOnly: true}
            - {name: group, mountPath: /etc/group, readOnly: true}
            {{- end }}
            {{- if $agent.config }}
            - {name: config, mountPath: /etc/gpu-janitor/config, readOnly: true}
            {{- end }}
      volumes:
        - name: state
          hostPath: {path: /var/lib/gpu-janitor/agent, type: DirectoryOrCreate}
        - name: socket
          hostPath: {path: /run/gpu-janitor, type: DirectoryOrCreate}
        - name: dev
          hostPath: {path: /dev, type: Directory}
        - name: operator
          hostPath: {path: /run/nvidia, type: DirectoryOrCreate}
        - name: modules
          hostPath: {path: /sys/module, type: Directory}
        - name: join
          secret: {secretName: {{ quote $agent.joinSecret }}, optional: true, defaultMode: 256}  # 0400
        {{- if $agent.hostPasswd }}
        - name: passwd
          hostPath: {path: /etc/passwd, type: File}
        - name: group
          hostPath: {path: /etc/group, type: File}
        {{- end }}
        {{- with $agent.config }}
        - name: config
          configMap: {name: {{ include "janitor.name" $self }}}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "janitor.metadata" $self | nindent 2 }}
data:
  agent.toml: {{ quote . }}
        {{- end }}
{{- end }}
