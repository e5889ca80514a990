apiVersion: apps/v1
kind: Deployment
metadata: {name: nodemaint, namespace: nodemaint}
spec:
  # The leader drains its own node too, and the other replica takes over.
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: nodemaint}
  template:
    metadata:
      labels: {app.kubernetes.io/name: nodemaint}
    spec:
      serviceAccountName: nodemaint
      priorityClassName: system-cluster-critical
      # Time for a last scrape of the metrics.
      terminationGracePeriodSeconds: 75
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {app.kubernetes.io/name: nodemaint}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: nodemaint
        image: nodemaint
        command: [/nodemaint, run, --config=/config/maintenance.yaml, --advertise=$(POD_IP)]
        workingDir: /
        env:
        - name: POD_IP
          valueFrom: {fieldRef: {fieldPath: status.podIP}}
        envFrom:
        # Values for the ${VARIABLES} in the config.
        - secretRef: {name: nodemaint, optional: true}
        ports: [{name: http, containerPort: 8080}]
        readinessProbe:
          httpGet: {path: /healthz, port: http}
        livenessProbe:
          httpGet: {path: /healthz, port: http}
          timeoutSeconds: 10
        resources:
          requests: {cpu: 10m, memory: 64Mi}
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts: [{name: config, mountPath: /config, readOnly: true}]
      volumes:
      - name: config
        configMap: {name: nodemaint}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: nodemaint, namespace: nodemaint}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/name: nodemaint}
