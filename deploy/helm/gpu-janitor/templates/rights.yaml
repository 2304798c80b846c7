{{- $controller := .Values.controller }}
{{- if and $controller.enabled (or $controller.events $controller.nodeConditions) }}
{{- $self := list . "controller" }}
{{- /* A cluster has one set of names for all its namespaces. */}}
{{- $role := printf "%s-%s" .Release.Namespace (include "janitor.name" $self) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "janitor.metadata" $self | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
  labels:
    {{- include "janitor.selector" $self | nindent 4 }}
rules:
  {{- if $controller.events }}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  {{- end }}
  {{- if $controller.nodeConditions }}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
  labels:
    {{- include "janitor.selector" $self | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "janitor.name" $self }}, namespace: {{ quote .Release.Namespace }}}
{{- end }}
