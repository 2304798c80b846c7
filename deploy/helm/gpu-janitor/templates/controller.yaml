{{- if .Values.controller.enabled }}
{{- $controller := .Values.controller }}
{{- $self := list . "controller" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "janitor.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $controller.replicas }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "janitor.selector" $self | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "janitor.selector" $self | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7448"
        {{- with $controller.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "janitor.pod" $self | nindent 6 }}
      {{- if or $controller.events $controller.nodeConditions }}
      serviceAccountName: {{ include "janitor.name" $self }}
      # The API server fills in each of these from the other, so Helm can remove one only if it has set both.
      serviceAccount: {{ include "janitor.name" $self }}
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "janitor.selector" $self | nindent 14 }}
      containers:
        - name: controller
          {{- include "janitor.image" . | nindent 10 }}
          command: [janitor-controller, serve]
          args:
            - --data-dir=/data
            - --listen=0.0.0.0:7447
            - --web=0.0.0.0:7448
            # Where `kubectl port-forward` puts the page.
            - --web-url=http://127.0.0.1:7448
            - --shared-admin
            {{- if $controller.events }}
            - --pod-events
            {{- end }}
            {{- if $controller.nodeConditions }}
            - --node-conditions
            {{- end }}
            - --log-format={{ .Values.logFormat }}
            - --advertise={{ include "janitor.name" $self }}.{{ .Release.Namespace }}.svc:7447
            {{- range $controller.advertise }}
            - --advertise={{ . }}
            {{- end }}
            {{- if $controller.configSecret }}
            - --config=/etc/gpu-janitor/controller.toml
            {{- end }}
          env:
            - name: JANITOR_DATABASE_URL
              valueFrom: {secretKeyRef: {name: {{ quote $controller.databaseSecret }}, key: url}}
            # For janitorctl under `kubectl exec`. The Service leads nowhere while the database is down.
            - {name: JANITOR_CONFIG, value: /data/admin.toml}
            - {name: JANITOR_CONTROLLER, value: "127.0.0.1:7447"}
          ports:
            - {name: grpc, containerPort: 7447}
            - {name: web, containerPort: 7448}
          # The kubelet's gRPC probe cannot speak TLS. A start may have migrations to run.
          startupProbe:
            httpGet: {path: /healthz, port: web}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: web}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: web}
            timeoutSeconds: 5
          # Serves on until no node's Service leads here, so that an agent's first new call reaches another pod.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          resources:
            {{- toYaml $controller.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            {{- if $controller.configSecret }}
            - {name: config, mountPath: /etc/gpu-janitor, readOnly: true}
            {{- end }}
      volumes:
        # Only admin.toml lives here, and its key stays off the node's disk.
        - name: data
          emptyDir: {medium: Memory}
        {{- with $controller.configSecret }}
        - name: config
          secret: {secretName: {{ quote . }}}
        {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "janitor.metadata" $self | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "janitor.selector" $self | nindent 6 }}
{{- end }}
