#!/bin/sh
# Install or upgrade koordlet on this host, and start it. Run as root.
#
#   sh systemd/install.sh                 from this checkout
#   sh systemd/install.sh PIP_ARGUMENT... from a wheel or a git URL
#
# Running pods keep their settings throughout. Files in /etc/koordlet are never overwritten.
set -eu
here=$(cd "$(dirname "$0")" && pwd)
if [ $# -eq 0 ]; then
    command -v cc >/dev/null || {
        echo "a checkout needs a C compiler and Python's headers; install them, or pass a wheel" >&2
        exit 1
    }
    set -- --constraint "$here/../constraints.txt" "$here/.."
fi

[ -x /opt/koordlet/bin/pip ] || "${PYTHON:-python3}" -m venv /opt/koordlet
/opt/koordlet/bin/pip install --quiet --upgrade "$@"
ln -sf /opt/koordlet/bin/koordlet /usr/local/bin/koordlet

for file in config.yaml slo.yaml; do
    [ -e "/etc/koordlet/$file" ] || install -D -m 644 "$here/$file" "/etc/koordlet/$file"
done
install -m 644 "$here"/*.service "$here"/*.socket /etc/systemd/system
# The unit may write to the kubelet's directory of plugins only if that exists when it starts.
if [ -d /var/lib/kubelet ] || command -v kubelet >/dev/null; then
    mkdir -p /var/lib/kubelet/plugins_registry
fi
systemctl daemon-reload
systemctl enable koordlet
systemctl restart koordlet
