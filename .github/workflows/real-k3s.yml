# Holds the stand-in and the linux profile to a real k3s, on machines that are thrown away.
name: Real k3s

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

env:
  K3S_FIRST: v1.34.2+k3s1
  K3S_NEXT: v1.34.3+k3s1

jobs:
  conformance:
    runs-on: ubuntu-24.04
    timeout-minutes: 75
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - name: Download k3s
        working-directory: ${{ runner.temp }}
        run: |
          curl -fsSL --remote-name-all "https://github.com/k3s-io/k3s/releases/download/$K3S_FIRST/"{k3s,sha256sum-amd64.txt}
          sha256sum --check --ignore-missing sha256sum-amd64.txt
      - run: sudo modprobe -a loop overlay br_netfilter vxlan
      - run: sudo env "PATH=$PATH" make conformance K3S="$RUNNER_TEMP/k3s"

  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        host: [blank, adopted]
    defaults:
      run:
        shell: sudo --preserve-env=K3S_FIRST,K3S_NEXT bash -euxo pipefail {0}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - run: make build
        shell: bash
      - name: Install k3s with its own script
        if: matrix.host == 'adopted'
        run: |
          curl -fsSL https://get.k3s.io | INSTALL_K3S_VERSION="$K3S_FIRST" sh -s - --disable traefik
          until kubectl -n kube-system rollout status deployment/coredns; do sleep 2; done
          pgrep -x coredns >/run/coredns.pid
      - name: Install
        run: |
          mkdir -p /etc/nodefsm
          printf 'profile: linux\nversions: {k3s: %s}\n' "$K3S_FIRST" >/etc/nodefsm/config.yaml
          timeout 10m bin/noderunner install
          kubectl create deployment web --image registry.k8s.io/pause:3.10
          kubectl rollout status deployment/web --timeout 5m
      - name: No pod was restarted
        if: matrix.host == 'adopted'
        run: pgrep -x coredns | diff - /run/coredns.pid
      - name: Update
        run: |
          printf 'profile: linux\nversions: {k3s: %s}\n' "$K3S_NEXT" >/etc/nodefsm/config.yaml
          timeout 10m sh -c 'until noderunner history | grep finish-update; do sleep 2; done'
          noderunner wait --for running --timeout 10m
          k3s --version | grep -F "$K3S_NEXT"
      - name: Damage the datastore
        run: |
          noderunner backup
          noderunner k3s stop
          timeout 2m sh -c 'while pgrep -x k3s-server; do sleep 1; done'
          rm -f /var/lib/rancher/k3s/server/db/state.db-{wal,shm}
          dd if=/dev/urandom of=/var/lib/rancher/k3s/server/db/state.db bs=4096 count=64 conv=notrunc
          noderunner k3s start
          timeout 10m sh -c 'until noderunner history | grep restore-datastore; do sleep 2; done'
          noderunner wait --for running --timeout 10m
          kubectl rollout status deployment/web --timeout 5m
      - name: Uninstall
        run: |
          noderunner uninstall
          test ! -e /etc/systemd/system/noderunner.service
          test -s /var/lib/rancher/k3s/server/db/state.db
      - name: k3s is its own unit's again
        if: matrix.host == 'adopted'
        run: systemctl is-active k3s && kubectl rollout status deployment/web --timeout 5m
      - name: Purge
        run: |
          bin/noderunner uninstall --purge
          test ! -e /var/lib/rancher/k3s
      - name: Show what happened
        if: failure()
        run: tail -n 200 /var/log/noderunner.log /var/log/k3s/k3s.log
