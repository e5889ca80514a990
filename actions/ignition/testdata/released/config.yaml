# Written by hand.
server:   https://192.0.2.10:9345
token: s3cret
profile: cis
resolv-conf: /etc/resolv.conf
node-label: [zone=a, rack=7]
kubelet-arg: max-pods=200
