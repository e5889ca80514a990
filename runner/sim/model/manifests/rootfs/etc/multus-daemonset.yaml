apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: network-attachment-definitions.k8s.cni.cncf.io}
spec:
  group: k8s.cni.cncf.io
  scope: Namespaced
  names: {plural: network-attachment-definitions, kind: NetworkAttachmentDefinition}
  versions:
    - name: v1
      served: true
      storage: true
      subresources: {status: {}}
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
apiVersion: k8s.cni.cncf.io/v1
kind: NetworkAttachmentDefinition
metadata: {name: network-instance-attachment, namespace: eve-kube-app}
spec:
  config: '{"type": "eve-bridge"}'
---
apiVersion: v1
kind: ConfigMap
metadata: {name: multus-cni-config, namespace: kube-system}
data:
  cni-conf.json: |
    {"type": "multus", "delegates": [{"type": "eve-bridge", "nodeIP": "IPAddressReplaceMe"}]}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-multus-ds, namespace: kube-system}
spec:
  selector:
    matchLabels: {name: multus}
  template:
    metadata:
      labels: {name: multus, app: multus}
    spec:
      hostNetwork: true
      tolerations:
        - {operator: Exists, effect: NoSchedule}
      containers:
        - name: kube-multus
          image: ghcr.io/k8snetworkplumbingwg/multus-cni:v3.9.3
          command: [/entrypoint.sh]
          volumeMounts:
            - {name: cnibin, mountPath: /host/opt/cni/bin}
      volumes:
        - name: cnibin
          hostPath: {path: /var/lib/cni/bin}
