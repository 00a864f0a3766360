{{- $name := printf "%s-%s" .Release.Namespace (include "skyfleet.name" .) }}
{{- $subjects := list }}
{{- range list "provisioner" "status-refresher" }}
{{- $account := printf "%s-%s" (include "skyfleet.name" $) . }}
{{- $subjects = append $subjects (dict "kind" "ServiceAccount" "name" $account "namespace" $.Release.Namespace) }}
{{- end }}
{{- range .Values.workloads.namespaces }}
{{- if eq . $.Release.Namespace }}
{{- fail (printf "Tasks cannot run in %s, the release's own namespace, where they could ask for its Secrets. Install into another, such as skyfleet-system, or change workloads.namespaces." .) }}
{{- end }}
{{- if $.Values.workloads.createNamespaces }}
---
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote . }}
  # It may hold running jobs and their volumes.
  annotations: {helm.sh/resource-policy: keep}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: {{ $name }}, namespace: {{ quote . }}}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete, patch]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [services], verbs: [create, get, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [create, get, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: {{ $name }}, namespace: {{ quote . }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects: {{ toJson $subjects }}
{{- end }}
{{- if and .Values.workloads.namespaces .Values.workloads.seeNodes }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: {{ toJson $subjects }}
{{- end }}
