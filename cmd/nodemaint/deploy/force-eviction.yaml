# The right to delete any pod, which only forceEviction needs.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodemaint-force-eviction}
rules:
- {apiGroups: [""], resources: [pods], verbs: [delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodemaint-force-eviction}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemaint-force-eviction}
subjects: [{kind: ServiceAccount, name: nodemaint, namespace: nodemaint}]
