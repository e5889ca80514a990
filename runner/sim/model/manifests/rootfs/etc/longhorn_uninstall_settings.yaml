apiVersion: longhorn.io/v1beta2
kind: Setting
metadata: {name: deleting-confirmation-flag, namespace: longhorn-system}
value: "true"
