#!/bin/bash
# The test image's command: a one-node upstream Kubernetes that is set up as k3s sets itself up, and
# then the stand-in's web server. It has the RootNode image's 120 s limits.
set -euo pipefail
state=/var/lib/cluster dropins=/var/lib/rancher/k3s/agent/etc/kubelet.conf.d
mkdir -p $state $dropins /root/.kube /data /etc/cni/net.d /sys/fs/cgroup/main
cd $state
mount -t tmpfs tmpfs /run
mount --make-rshared /
echo $$ >/sys/fs/cgroup/main/cgroup.procs
sed 's/[a-z]\+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control

background() { "$@" &>"$1.log" & }

within_120s() {
  local deadline=$((SECONDS + 120))
  until "$@" &>/dev/null; do
    [ $SECONDS -lt $deadline ] || { tail -n 5 ./*.log; exit 1; }
    sleep 2
  done
}

kubeconfig() {
  cat <<END
{ "kind": "Config", "apiVersion": "v1", "current-context": "lab",
  "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": "admin" } }],
  "clusters": [{ "name": "lab", "cluster": { "server": "$1", "insecure-skip-tls-verify": true } }],
  "users": [{ "name": "admin", "user": { "token": "admin" } }] }
END
}

kubeconfig https://127.0.0.1:6443 >/root/.kube/config
kubeconfig https://10.43.0.1 >pod.kubeconfig
echo admin,admin,admin,system:masters >tokens.csv
[ -f accounts.key ] || openssl ecparam -genkey -noout -name prime256v1 -out accounts.key
cat >/etc/cni/net.d/10-pods.conflist <<END
{ "cniVersion": "1.0.0", "name": "pods", "plugins": [{ "type": "bridge", "isDefaultGateway": true,
  "ipMasq": true, "ipam": { "type": "host-local", "subnet": "10.42.0.0/24", "dataDir": "/run/ipam" } }] }
END
cat >containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "docker.io/rancher/mirrored-pause:3.6"
restrict_oom_score_adj = true
disable_apparmor = true
cni = { bin_dir = "/opt/cni/bin" }
containerd = { snapshotter = "native" }
END
cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failSwapOn: false
clusterDNS: [10.43.0.10]
clusterDomain: cluster.local
resolvConf: $K3S_RESOLV_CONF
evictionHard: { nodefs.available: 5%, imagefs.available: 5% }
END
cat >Corefile <<END
. {
  ready
  kubernetes cluster.local {
    kubeconfig $state/pod.kubeconfig
  }
  forward . $K3S_RESOLV_CONF
}
END

background containerd --config containerd.toml
background etcd --data-dir etcd
within_120s curl -f http://127.0.0.1:2379/health
background kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=. --allow-privileged \
  --token-auth-file=tokens.csv --service-cluster-ip-range=10.43.0.0/16 --service-account-issuer=lab \
  --service-account-{key,signing-key}-file=accounts.key --disable-admission-plugins=ServiceAccount
within_120s curl -fk -H 'Authorization: Bearer admin' https://127.0.0.1:6443/readyz

api=--kubeconfig=/root/.kube/config
background kube-controller-manager $api --leader-elect=false --secure-port=0 \
  --controllers=deployment,replicaset,endpointslice,nodelifecycle,garbagecollector
background kube-scheduler $api --leader-elect=false --secure-port=0
background kubelet $api --config=kubelet.yaml --config-dir=$dropins
background kube-proxy $api --cluster-cidr=10.42.0.0/16 --conntrack-max-per-core=0 \
  --conntrack-tcp-timeout-{established,close-wait}=0
within_120s kubectl wait --for=condition=Ready "node/$HOSTNAME"
kubectl apply --server-side --validate=false -f /coredns.yaml
exec /standin-lab
