apiVersion: v1
kind: Namespace
metadata: {name: kubevirt}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kubevirts.kubevirt.io}
spec:
  group: kubevirt.io
  scope: Namespaced
  names: {plural: kubevirts, kind: KubeVirt}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kubevirt-operator, namespace: kubevirt}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kubevirt-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: kubevirt-operator, namespace: kubevirt}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: virt-operator, namespace: kubevirt}
spec:
  replicas: 2
  selector:
    matchLabels: {kubevirt.io: virt-operator}
  template:
    metadata:
      labels: {kubevirt.io: virt-operator}
    spec:
      serviceAccountName: kubevirt-operator
      containers:
        - name: virt-operator
          image: quay.io/kubevirt/virt-operator:v1.6.0
          command: [virt-operator]
          env:
            - {name: KUBEVIRT_VERSION, value: v1.6.0}
