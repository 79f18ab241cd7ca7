#!/bin/bash
# Turn the lab guest into a Kubernetes node, then return with everything still running.
#
#   bash /job/vm-kubelet.sh            kubelet alone; static pods go in /etc/kubernetes/manifests
#   bash /job/vm-kubelet.sh cluster    also a control plane; kubectl works
#
# Pods use `image: localhost/busybox:1`. The only controllers are for DaemonSets, Jobs and accounts.
# CGROUP_DRIVER is systemd (the default) or cgroupfs. KUBELET_CONFIG holds extra lines of
# KubeletConfiguration. With DRA=true, CDI and consumable capacity are on, and the cluster outlasts
# a reboot, after which this is run again. Logs: journalctl -u kubelet.
set -euo pipefail
[ -e /job/command ] || { echo "run this inside the lab guest" >&2; exit 2; }
mode=${1:-standalone}
driver=${CGROUP_DRIVER:-systemd}
dra=${DRA:-false}
gates=--feature-gates=DRAConsumableCapacity=$dra
mkdir -p /etc/kubernetes/manifests /etc/cni/net.d ~/.kube
cd /etc/kubernetes

await() {
    local what=$1 deadline=$((SECONDS + 300))
    shift
    until "$@" >/dev/null 2>&1; do
        if ((SECONDS > deadline)) || systemctl -q is-failed etcd kube-apiserver kubelet; then
            journalctl -n 30 >&2
            echo "gave up waiting for $what" >&2
            exit 1
        fi
        sleep 2
    done
    echo "[${SECONDS}s] $what is up" >&2
}
api() { curl -fsS --cacert tls.crt -H "Authorization: Bearer lab" "https://127.0.0.1:$1"; }

# One throwaway certificate serves the API server and the kubelet; the admin token is "lab".
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=lab \
    -addext subjectAltName=DNS:lab,DNS:localhost,IP:127.0.0.1,IP:10.99.0.1,IP:10.96.0.1 \
    -keyout tls.key -out tls.crt 2>/dev/null

# Kubernetes refuses a loopback node address.
ip link add node0 type dummy
ip addr add 10.99.0.1/24 dev node0
ip addr add 10.96.0.1/32 dev node0 # the "kubernetes" Service, for which there is no kube-proxy
ip link set node0 up

kubelet_flags=()
if [ "$mode" = cluster ]; then
    echo "lab,admin,admin,system:masters" >tokens.csv
    cat >~/.kube/config <<END
apiVersion: v1
kind: Config
current-context: lab
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
users: [{name: admin, user: {token: lab}}]
clusters:
- name: lab
  cluster: {server: "https://127.0.0.1:443", certificate-authority: $PWD/tls.crt}
END
    systemd-run -qu etcd etcd --data-dir "$($dra && echo /var/lib/etcd-lab || echo /run/etcd)"
    systemd-run -qu kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 \
        --secure-port 443 --advertise-address 10.99.0.1 --service-cluster-ip-range 10.96.0.0/24 \
        --tls-cert-file "$PWD/tls.crt" --tls-private-key-file "$PWD/tls.key" \
        --token-auth-file "$PWD/tokens.csv" --authorization-mode RBAC \
        --service-account-issuer lab --service-account-key-file "$PWD/tls.crt" \
        --service-account-signing-key-file "$PWD/tls.key" \
        --disable-admission-plugins TaintNodesByCondition --allow-privileged "$gates"
    kubelet_flags=(--kubeconfig ~/.kube/config)
fi

cat >/etc/cni/net.d/10-lab.conflist <<END
{"cniVersion": "1.0.0", "name": "lab", "plugins": [{"type": "bridge", "isGateway": true,
  "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}}]}
END
cat >/etc/containerd/config.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/busybox:1"
enable_cdi = $dra
cni.bin_dir = "/usr/lib/cni"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = $([ "$driver" = systemd ] && echo true || echo false)
[plugins."io.containerd.nri.v1.nri"]
disable = false
END
systemctl start containerd

# A one-layer image. Its default command sleeps, so it is also the pause image.
image=$(mktemp -d)
mkdir -p "$image/root/bin"
cp /usr/bin/busybox "$image/root/bin"
chroot "$image/root" /bin/busybox --install -s /bin
tar -C "$image/root" -cf "$image/layer.tar" .
cat >"$image/config.json" <<END
{"architecture": "amd64", "os": "linux", "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "inf"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$image/layer.tar" | cut -c-64)"]}}
END
echo '[{"Config": "config.json", "RepoTags": ["localhost/busybox:1"], "Layers": ["layer.tar"]}]' \
    >"$image/manifest.json"
tar -C "$image" -c manifest.json config.json layer.tar | ctr -n k8s.io images import - >/dev/null
await containerd test -S /run/nri/nri.sock

cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
cgroupDriver: $driver
staticPodPath: $PWD/manifests
fileCheckFrequency: 2s
tlsCertFile: $PWD/tls.crt
tlsPrivateKeyFile: $PWD/tls.key
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
failSwapOn: false
makeIPTablesUtilChains: false
${KUBELET_CONFIG:-}
END
if [ "$mode" = cluster ]; then
    await kube-apiserver api 443/readyz
    alone=(--kubeconfig ~/.kube/config --leader-elect=false --secure-port 0)
    systemd-run -qu kube-scheduler kube-scheduler "${alone[@]}" "$gates"
    systemd-run -qu kube-controller-manager kube-controller-manager "${alone[@]}" \
        --controllers daemonset,job,serviceaccount,root-ca-cert-publisher --root-ca-file "$PWD/tls.crt"
fi
systemd-run -qu kubelet kubelet --config "$PWD/kubelet.yaml" --node-ip 10.99.0.1 "${kubelet_flags[@]}"
await kubelet api 10250/healthz
await pod-resources test -S /var/lib/kubelet/pod-resources/kubelet.sock
node_ready() { api 443/api/v1/nodes/lab | grep -q KubeletReady; }
[ "$mode" != cluster ] || await node node_ready
