#!/bin/sh
# Installs the system packages that the lab needs and this machine lacks.
# Kubernetes and etcd are not among them: nodelab finds or fetches those itself.
set -eu
PATH=$PATH:/usr/sbin:/sbin

have() { command -v "$1" >/dev/null; }

debian='' fedora=''
want() { debian="$debian $1" fedora="$fedora $2"; }

have containerd || want containerd containerd
have runc || want runc runc
have ip || want iproute2 iproute
have iptables || want iptables iptables-nft
have mkfs.ext4 || want e2fsprogs e2fsprogs
have curl || want curl curl
have pgrep || want procps procps-ng
have ignition-validate || want ignition ignition-validate
have bwrap || want bubblewrap bubblewrap
have /usr/lib/cni/bridge || have /usr/libexec/cni/bridge || have /opt/cni/bin/bridge ||
	want containernetworking-plugins containernetworking-plugins
# It goes into images that have no libc.
if ! have busybox || ldd "$(command -v busybox)" >/dev/null 2>&1; then
	want busybox-static busybox
fi

[ -n "$debian" ] || exit 0
if [ "$(id -u)" != 0 ]; then
	echo "Run this as root to install:$debian" >&2
	exit 1
fi
# shellcheck disable=SC2086 # the lists are meant to split
if have apt-get; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $debian
elif have dnf; then
	dnf install -y $fedora
else
	echo "Install these packages (by their Debian names) and try again:$debian" >&2
	exit 1
fi
