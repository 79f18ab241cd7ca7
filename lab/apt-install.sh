#!/bin/sh
# apt-install.sh PACKAGE...: install those that are missing, or say how to.
set -eu
states=$(dpkg-query --show --showformat='${db:Status-Status}\n' "$@" 2>/dev/null) || true
[ "$(echo "$states" | grep -cx installed)" != $# ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
    echo "this needs $*; on Debian: sudo apt-get install $*" >&2
    exit 1
fi
echo "installing $*" >&2
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -qqy "$@"
