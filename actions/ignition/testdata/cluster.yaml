# A cluster with every setting. secrets.yaml has what it refers to.
apiVersion: cluster.x-k8s.io/v1beta2
kind: Cluster
metadata: {name: site, namespace: edge}
spec:
  clusterNetwork:
    pods: {cidrBlocks: [10.42.0.0/16, "fd00:42::/56"]}
    services: {cidrBlocks: [10.43.0.0/16]}
  controlPlaneRef: {apiGroup: controlplane.cluster.x-k8s.io, kind: RKE2ControlPlane, name: site-servers}
  infrastructureRef: {apiGroup: infrastructure.cluster.x-k8s.io, kind: Metal3Cluster, name: site}
---
apiVersion: infrastructure.cluster.x-k8s.io/v1beta1
kind: Metal3Cluster
metadata: {name: site, namespace: edge}
spec:
  controlPlaneEndpoint: {host: api.example.com, port: 6443}
---
apiVersion: controlplane.cluster.x-k8s.io/v1beta2
kind: RKE2ControlPlane
metadata: {name: site-servers, namespace: edge}
spec:
  version: v1.34.2+rke2r1
  replicas: 3
  rolloutStrategy: {type: RollingUpdate}
  machineTemplate: {spec: {infrastructureRef: {kind: Metal3MachineTemplate, name: servers}}}
  manifestsConfigMapReference: {apiVersion: v1, kind: ConfigMap, name: manifests}
  serverConfig:
    advertiseAddress: 192.0.2.1
    bindAddress: 192.0.2.2
    auditPolicySecret: {name: audit}
    cloudProviderName: external
    cloudProviderConfigMap: {name: host, namespace: edge}
    cloudControllerManager: {extraEnv: {A: b}, extraMounts: {/c: /d}}
    clusterDNS: 10.43.0.53
    clusterDomain: site.local
    cni: cilium
    cniMultusEnable: true
    disableComponents:
      kubernetesComponents: [scheduler, kubeProxy, cloudController]
      pluginComponents: [rke2-ingress-nginx]
    embeddedRegistry: true
    externalDatastoreSecret: {name: database}
    kubeAPIServer: {extraArgs: [--v=1], overrideImage: api:1, extraEnv: {Z: "1", A: "2"}}
    kubeControllerManager: {extraArgs: [--v=2]}
    kubeScheduler: {extraArgs: [--v=3]}
    secretsEncryption: {provider: secretbox, encryptionKeySecret: {name: encryption}}
    serviceNodePortRange: 30000-31000
    tlsSan: [vip.example.com]
    etcd:
      exposeMetrics: true
      customConfig: {extraArgs: [--v=4]}
      backupConfig:
        disableAutomaticSnapshots: false
        directory: /var/snapshots
        retention: "10"
        scheduleCron: "*/15 * * * *"
        snapshotName: site
        s3:
          endpoint: s3.example.com
          bucket: etcd
          region: north
          folder: "no"
          enforceSslVerify: false
          endpointCAsecret: {name: store}
          s3CredentialSecret: {name: store}
---
apiVersion: cluster.x-k8s.io/v1beta2
kind: MachineDeployment
metadata: {name: site-workers, namespace: edge}
spec:
  clusterName: site
  template:
    spec:
      version: v1.33.6+rke2r1
      bootstrap: {configRef: {kind: RKE2ConfigTemplate, name: site-workers}}
---
apiVersion: bootstrap.cluster.x-k8s.io/v1beta2
kind: RKE2ConfigTemplate
metadata: {name: site-workers, namespace: edge}
spec:
  template:
    metadata: {labels: {pool: a}}
    spec:
      files:
      - {path: /etc/from-secret, permissions: "0600", contentFrom: {secret: {name: login, key: password}}}
      - {path: /etc/from-map, contentFrom: {configMap: {name: host, key: resolv.conf}}}
      privateRegistriesConfig:
        mirrors:
          docker.io: {endpoint: [https://mirror.example.com:5000], rewrite: {"^(.*)": "hub/${1}"}}
        configs:
          mirror.example.com:5000: {authSecret: {name: login}, tls: {tlsConfigSecret: {name: mirror}}}
          other.example.com: {authSecret: {name: identity}, tls: {insecureSkipVerify: true}}
      agentConfig:
        format: ignition
        cisProfile: cis
        containerRuntimeEndpoint: /run/crio.sock
        dataDir: /var/rke2
        enableContainerdSElinux: true
        imageCredentialProviderConfigMap: {name: host}
        kubelet: {extraArgs: [max-pods=200]}
        kubeletPath: /opt/kubelet
        kubeProxy: {extraArgs: [proxy-mode=ipvs], overrideImage: proxy:1, extraEnv: {A: b}, extraMounts: {/c: /d}}
        loadBalancerPort: 7444
        nodeLabels: [zone=a]
        nodeTaints: ["gpu=yes:NoSchedule"]
        podSecurityAdmissionConfigFile: /etc/psa.yaml
        protectKernelDefaults: yes
        resolvConf: {name: host}
        runtimeImage: runtime:1
        snapshotter: native
        systemDefaultRegistry: mirror.example.com:5000
