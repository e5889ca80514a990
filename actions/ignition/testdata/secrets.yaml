# A list, as kubectl get -o yaml prints one.
apiVersion: v1
kind: List
items:
- {kind: Secret, metadata: {name: site-token, namespace: edge}, data: {value: czNjcmV0}}
- {kind: Secret, metadata: {name: site-token, namespace: other}, data: {value: b3RoZXI=}}
- {kind: Secret, metadata: {name: audit}, stringData: {audit-policy.yaml: "kind: Policy"}}
- {kind: Secret, metadata: {name: encryption}, stringData: {encryptionKey: 0123456789abcdef0123456789abcdef}}
- {kind: Secret, metadata: {name: store}, stringData: {ca.pem: store's CA, aws_access_key_id: "0123", aws_secret_access_key: "a: #b"}}
- {kind: Secret, metadata: {name: database}, stringData: {endpoint: "postgres://db", ca.pem: CA, cert.pem: certificate, key.pem: key}}
- {kind: Secret, metadata: {name: login}, data: {username: b3Bz, password: JHtOT1RfQV9WQVJJQUJMRX0=}}
- {kind: Secret, metadata: {name: identity}, stringData: {identity-token: abc}}
- {kind: Secret, metadata: {name: mirror}, stringData: {ca.crt: CA, tls.crt: certificate, tls.key: key}}
- {kind: Secret, metadata: {name: unused}, data: [is not read]}
- {kind: ConfigMap, metadata: {name: manifests}, data: {b.yaml: second, a.yaml: first}}
- kind: ConfigMap
  metadata: {name: host}
  data:
    cloud-config: "[Global]"
    resolv.conf: nameserver 192.0.2.53
    credential-config.yaml: "kind: CredentialProviderConfig"
    credential-provider-binaries: /opt/providers
