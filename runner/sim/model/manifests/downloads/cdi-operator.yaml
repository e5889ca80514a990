apiVersion: v1
kind: Namespace
metadata: {name: cdi}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: cdis.cdi.kubevirt.io}
spec:
  group: cdi.kubevirt.io
  scope: Cluster
  names: {plural: cdis, kind: CDI}
  versions:
    - name: v1beta1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cdi-operator, namespace: cdi}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: cdi-operator}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects:
  - {kind: ServiceAccount, name: cdi-operator, namespace: cdi}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: cdi-operator, namespace: cdi}
spec:
  replicas: 1
  selector:
    matchLabels: {name: cdi-operator}
  template:
    metadata:
      labels: {name: cdi-operator}
    spec:
      serviceAccountName: cdi-operator
      containers:
        - name: cdi-operator
          image: quay.io/kubevirt/cdi-operator:v1.57.1
          command: [cdi-operator]
          env:
            - {name: CONTROLLER_IMAGE, value: "quay.io/kubevirt/cdi-controller:v1.57.1"}
