#!/usr/bin/env bash
# Builds what the VM tests boot, unless DIR has it already. Run as root. Usage: images.sh DIR
#   debian.{img,kernel,initrd}  Debian 13 with nothing of ours, and `key` to log in with
#   kubernetes.tar              the files of a lab with upstream Kubernetes and CoreDNS
set -euo pipefail
version=$(sha256sum <"$0")
mkdir -p "$1" && cd "$1"
[ "$(cat version 2>/dev/null)" != "$version" ] || exit 0
work=$(mktemp -d "$PWD/work.XXXXXX")
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 755 "$work"

# debian DIR PACKAGES [OPTION...]
debian() {
  mmdebstrap --quiet --include="$2" "${@:3}" trixie "$1" "${DEBIAN_MIRROR:-http://deb.debian.org/debian}"
}

machine() {
  local root=$work/machine
  local system=systemd-sysv,udev,dbus,linux-image-cloud-amd64,openssh-server,needrestart,btrfs-progs,e2fsprogs
  # The VMs have no mirror, so what the guide has apt fetch is there already.
  local guide=postgresql,curl,jq,openssl,ca-certificates,docker.io,docker-cli,iproute2,nftables,apparmor,kmod,procps
  debian "$root" "$system,$guide" --variant=apt
  rm -f key key.pub
  ssh-keygen -q -t ed25519 -N '' -C '' -f key
  install -D key.pub "$root/root/.ssh/authorized_keys"
  # The kernel's command line names each VM, and gives it its network.
  rm -f "$root"/etc/{hostname,resolv.conf}
  echo '/dev/vda / ext4 defaults 0 1' >"$root/etc/fstab"
  echo force-unsafe-io >"$root/etc/dpkg/dpkg.cfg.d/unsafe-io"
  systemctl --quiet --root "$root" enable systemd-networkd systemd-network-generator
  systemctl --quiet --root "$root" mask apt-daily{,-upgrade}.timer
  # Each VM runs only its own side's services.
  only_on() {
    printf '[Unit]\nConditionHost=%s\n' "$1" | install -D -m 644 /dev/stdin "$root/etc/systemd/system/$2.d/side.conf"
  }
  only_on platform postgresql@.service
  for unit in docker.service docker.socket containerd.service; do only_on host $unit; done
  cp "$root"/boot/vmlinuz-* debian.kernel
  cp "$root"/boot/initrd.img-* debian.initrd
  rm -f debian.img
  mkfs.ext4 -q -E lazy_itable_init=0 -d "$root" debian.img 16G >/dev/null
}

lab() {
  local root=$work/lab conda=$work/conda
  debian "$root" containerd,runc,iptables,nftables,iproute2,conntrack,openssl,busybox-static,curl,mount \
    --variant=essential
  micromamba create -qy -p "$conda" -c conda-forge \
    'kubernetes-server=1.34' 'kubernetes-node=1.34' 'kubernetes-client=1.34' etcd cni-plugins coredns
  install -t "$root/usr/local/bin" "$conda"/bin/{etcd,coredns,kubectl,kubelet} \
    "$conda"/bin/kube-{apiserver,controller-manager,scheduler,proxy}
  install -D -t "$root/opt/cni/bin" "$conda"/lib/cni/{bridge,host-local,loopback}
  rm -r "$root"/usr/share/{doc,man,locale}
  tar -C "$root" -cf kubernetes.tar .
}

echo "Building the VM tests' images in $PWD" >&2
machine
lab
echo "$version" >version
