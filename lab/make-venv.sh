#!/bin/sh
# make-venv.sh PYTHON DIRECTORY: make a virtual environment, installing what Debian leaves out.
set -eu
python=$1 venv=$2

is_complete() {
    command -v cc >/dev/null && "$python" -c 'import ensurepip, os, sysconfig
os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null
}

if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    is_complete || sh "$(dirname "$0")/apt-install.sh" gcc libc6-dev python3-dev python3-venv
    # For the eBPF program. The package builds without them, so a failure here is not the end.
    command -v clang >/dev/null || sh "$(dirname "$0")/apt-install.sh" clang libbpf1 || true
fi
is_complete || {
    echo "building koordlet needs a C compiler, and Python's headers and venv;" \
        "on Debian: apt-get install gcc python3-dev python3-venv" >&2
    exit 1
}
[ ! -x "$venv/bin/pip" ] || exit 0
"$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' || {
    echo "koordlet needs Python 3.11 or later; try: make PYTHON=python3.11" >&2
    exit 1
}
"$python" -m venv "$venv"
