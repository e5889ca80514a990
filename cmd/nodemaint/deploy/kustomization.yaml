apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: nodemaint
resources:
- rbac.yaml
- deployment.yaml
# Add this one if a drain has forceEviction.
# - force-eviction.yaml
configMapGenerator:
- name: nodemaint
  files: [maintenance.yaml=reboot.yaml]
  # The controller follows the file, so a change needs no restart.
  options: {disableNameSuffixHash: true}
images:
# The image that you built from the Dockerfile here.
- {name: nodemaint, newName: registry.example.com/nodemaint, newTag: v1}
