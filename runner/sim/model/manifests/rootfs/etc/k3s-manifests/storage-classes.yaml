apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: lh-sc-rep1}
provisioner: driver.longhorn.io
parameters: {numberOfReplicas: "1"}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: lh-sc-rep2}
provisioner: driver.longhorn.io
parameters: {numberOfReplicas: "2"}
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: lh-sc-rep3}
provisioner: driver.longhorn.io
parameters: {numberOfReplicas: "3"}
