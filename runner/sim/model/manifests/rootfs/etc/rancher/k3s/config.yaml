log: /persist/kubelog/k3s.log
write-kubeconfig-mode: "0644"
container-runtime-endpoint: /run/containerd-user/containerd.sock
disable-cloud-controller: true
disable-network-policy: true
egress-selector-mode: disabled
kubelet-arg:
  - cpu-manager-policy=static
  - reserved-cpus=0
  - node-status-update-frequency=2s
kube-controller-arg:
  - node-monitor-grace-period=40s
