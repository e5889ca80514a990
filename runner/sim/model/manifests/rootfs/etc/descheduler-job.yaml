apiVersion: batch/v1
kind: Job
metadata: {name: descheduler-job, namespace: kube-system}
spec:
  template:
    spec:
      serviceAccountName: descheduler-sa
      restartPolicy: Never
      containers:
        - name: descheduler
          image: registry.k8s.io/descheduler/descheduler:v0.29.0
          command: [/bin/descheduler]
