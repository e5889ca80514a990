kind: RKE2Config
spec:
  preRKE2Commands:
  - for disk in /dev/vd?; do
  - echo "${disk}" "${HOME}"
  - done
  - |
    cat >/etc/motd <<END
    It's a node.
    END
  postRKE2Commands: ["! systemctl is-failed rke2-server", "true"]
  files:
  - {path: /etc/a, content: aGVsbG8=, encoding: base64, permissions: "640", owner: "ops:42"}
  - {path: /etc/b, content: "\tno newline", permissions: 0400}
  agentConfig:
    airGapped: true
    airGappedChecksum: AB54d1ec1f2e3a4b5c6d7e8f90a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3
    cisProfile: cis
    ntp: {servers: [time1.example.com], enabled: false}
    additionalUserData:
      config: |
        variant: flatcar
        version: 1.1.0
        storage:
          files:
          - {path: /etc/rancher/rke2/config.yaml, mode: 0600}
