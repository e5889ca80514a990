apiVersion: kubevirt.io/v1
kind: KubeVirt
metadata: {name: kubevirt, namespace: kubevirt}
spec:
  configuration:
    # EVE's file has null lists too, which server-side apply rejects.
    permittedHostDevices: {pciHostDevices: null}
    developerConfiguration:
      featureGates: [HostDisk, Snapshot, HostDevices, GPU, VideoConfig, CPUManager]
