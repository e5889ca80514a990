apiVersion: longhorn.io/v1beta2
kind: Setting
metadata: {name: upgrade-checker, namespace: longhorn-system}
value: "false"
