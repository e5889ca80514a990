apiVersion: v1
kind: ServiceAccount
metadata: {name: longhorn-uninstall-service-account, namespace: longhorn-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: longhorn-uninstall-bind}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: longhorn-uninstall-service-account, namespace: longhorn-system}
---
apiVersion: batch/v1
kind: Job
metadata: {name: longhorn-uninstall, namespace: longhorn-system}
spec:
  activeDeadlineSeconds: 900
  backoffLimit: 1
  template:
    spec:
      serviceAccountName: longhorn-uninstall-service-account
      restartPolicy: Never
      containers:
        - name: longhorn-uninstall
          image: longhornio/longhorn-manager:v1.9.1
          command: [longhorn-manager, uninstall, --force]
