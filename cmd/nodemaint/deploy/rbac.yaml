apiVersion: v1
kind: Namespace
metadata:
  name: nodemaint
  labels: {pod-security.kubernetes.io/enforce: restricted}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: nodemaint, namespace: nodemaint}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodemaint}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
# A drain lists pods; the affinity check and the shuffle metrics watch them.
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [events.k8s.io], resources: [events], verbs: [create, patch]}
# The shuffle metrics need each pod's owner and its size.
- {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: nodemaint}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemaint}
subjects: [{kind: ServiceAccount, name: nodemaint, namespace: nodemaint}]
---
# For the election, stagger and slackThread. It is bound in one namespace only;
# bind it in each other that a leaseNamespace or --namespace names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: nodemaint-leases}
rules:
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: nodemaint-leases, namespace: nodemaint}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: nodemaint-leases}
subjects: [{kind: ServiceAccount, name: nodemaint, namespace: nodemaint}]
