#!/bin/sh
# Installs what the lab needs and this machine lacks: system packages, and kine.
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
have /lib/systemd/systemd || want systemd systemd
have bwrap || want bubblewrap bubblewrap
have /usr/lib/cni/bridge || have /usr/libexec/cni/bridge || have /opt/cni/bin/bridge ||
	want containernetworking-plugins containernetworking-plugins
# It goes into images that have no libc.
if ! have busybox || ldd "$(command -v busybox)" >/dev/null 2>&1; then
	want busybox-static busybox
fi

# shellcheck disable=SC2086 # the lists are meant to split
if [ -z "$debian" ]; then
	:
elif [ "$(id -u)" != 0 ]; then
	echo "Run this as root to install:$debian" >&2
	exit 1
elif have apt-get; then
	apt-get update -qq
	DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends $debian
elif have dnf; then
	dnf install -y $fedora
else
	echo "Install these packages (by their Debian names) and try again:$debian" >&2
	exit 1
fi

# kine serves SQLite to the stand-in for k3s. No distribution packages it.
kine_version=0.17.6
kine_dir=${XDG_CACHE_HOME:-$HOME/.cache}/nodefsm/kine-$kine_version
go=${GO:-$(command -v go || echo /usr/local/go/bin/go)}
if have "$kine_dir/kine" || have kine; then
	exit 0
elif ! have "$go"; then
	echo "The lab's k3s needs kine. Install Go and try again, or put a release of github.com/k3s-io/kine on PATH." >&2
	exit 1
fi
echo "Building kine $kine_version, which takes some minutes"
CGO_ENABLED=0 GOBIN=$kine_dir "$go" install -ldflags '-s -w' "github.com/k3s-io/kine@v$kine_version"
