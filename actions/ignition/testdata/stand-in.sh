#!/bin/bash
# Plays every program that the install script calls, by the name it is run under.
# It logs the call, and fails if the name is $FAIL.
name=${0##*/}
case $name in
getenforce) [[ -n ${SELINUX-} ]] && echo "$SELINUX"; exit ;;
getent) [[ -n ${ETCD_EXISTS-} ]]; exit ;;
esac
echo "$name" "$@" >>/run/calls
[[ $name != "${FAIL-}" ]] || exit 7
[[ $name != curl ]] || cat /opt/install.sh
