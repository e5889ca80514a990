apiVersion: v1
kind: ConfigMap
metadata: {name: descheduler-policy-configmap, namespace: kube-system}
data:
  policy.yaml: |
    apiVersion: descheduler/v1alpha2
    kind: DeschedulerPolicy
