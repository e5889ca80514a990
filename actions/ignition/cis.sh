#!/bin/bash
# What RKE2's CIS profiles ask of the host: an etcd user and kernel settings.
set -euo pipefail

getent group etcd >/dev/null || groupadd --system etcd
getent passwd etcd >/dev/null ||
	useradd --system --gid etcd --no-create-home --shell /sbin/nologin etcd

for prefix in /usr /usr/local /opt/rke2; do
	settings=$prefix/share/rke2/rke2-cis-sysctl.conf
	if [[ -f $settings ]]; then
		install -D -m 0644 "$settings" /etc/sysctl.d/90-rke2-cis.conf
		exec sysctl -p /etc/sysctl.d/90-rke2-cis.conf
	fi
done
echo "rke2-cis-sysctl.conf: not in share/rke2 under /usr, /usr/local or /opt/rke2" >&2
exit 1
