# What these fields call for is in config.yaml and in files already.
kind: RKE2Config
spec:
  files:
  - {path: /etc/rancher/rke2/registries.yaml, content: "mirrors: {}"}
  privateRegistriesConfig:
    configs:
      registry.example.com: {authSecret: {name: absent}}
  agentConfig:
    nodeLabels: [rack=7]
    kubelet: {extraArgs: [max-pods=200]}
    resolvConf: {name: absent}
