apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: debugging-cluster-role}
rules:
  - apiGroups: ["", apps]
    resources: [nodes, pods, services, daemonsets, deployments]
    verbs: [get, list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: debugging-cluster-role-binding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: debugging-cluster-role}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: debugging-user}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: debugging-exec-role-binding, namespace: eve-kube-app}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: User, name: debugging-user}
