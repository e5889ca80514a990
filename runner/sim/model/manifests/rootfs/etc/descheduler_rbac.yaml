apiVersion: v1
kind: ServiceAccount
metadata: {name: descheduler-sa, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: descheduler-cluster-role-binding}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: descheduler-cluster-role}
subjects:
  - {kind: ServiceAccount, name: descheduler-sa, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: descheduler-cluster-role}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list]
