# All that a Skyfleet server needs of a cluster, for pods in the namespace `skyfleet`.
apiVersion: v1
kind: Namespace
metadata: {name: skyfleet}
---
# Apart from the pods, since a task can ask for any service account or Secret of their namespace.
apiVersion: v1
kind: Namespace
metadata: {name: skyfleet-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: skyfleet-server, namespace: skyfleet-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: skyfleet-server, namespace: skyfleet}
rules:
  # `patch` is for Kueue's finalizer.
  - {apiGroups: [""], resources: [pods], verbs: [create, get, list, watch, delete, patch]}
  - {apiGroups: [""], resources: [pods/exec, pods/portforward], verbs: [get, create]}
  # To say why a pod is slow to start.
  - {apiGroups: [""], resources: [events], verbs: [list]}
  # For SKYPILOT_DOCKER_* logins.
  - {apiGroups: [""], resources: [secrets], verbs: [create, delete]}
  # For volumes.
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [create, get, list, delete]}
  # For resources.ports, and for the host names of a cluster of several pods.
  - {apiGroups: [""], resources: [services], verbs: [create, get, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [create, get, patch, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: skyfleet-server, namespace: skyfleet}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: skyfleet-server}
subjects: [{kind: ServiceAccount, name: skyfleet-server, namespace: skyfleet-system}]
---
# CPU tasks run without this. `gpus label` also needs `patch` on nodes.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: skyfleet-server}
rules:
  # To find GPUs, and to refuse at once what could never fit.
  - {apiGroups: [""], resources: [nodes], verbs: [list]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [get]}
  # To refuse a volume whose class is missing.
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list]}
  # To say what is free.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: skyfleet-server}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: skyfleet-server}
subjects: [{kind: ServiceAccount, name: skyfleet-server, namespace: skyfleet-system}]
