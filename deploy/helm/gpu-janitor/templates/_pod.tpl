{{/* What both pods have. Takes (list $ COMPONENT). */}}
{{- define "janitor.pod" -}}
{{- $values := (first .).Values -}}
enableServiceLinks: false
{{- with $values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick (get $values (last .)) "nodeSelector" "tolerations" "runtimeClassName" "priorityClassName" }}
{{- if $value }}
{{ dict $key $value | toYaml }}
{{- end }}
{{- end }}
{{- end }}

{{- define "janitor.image" -}}
{{- $repository := required "set image.repository to where you pushed the image" .Values.image.repository -}}
image: "{{ $repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}
