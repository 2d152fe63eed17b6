# shellcheck shell=bash
# Sourced by run.sh and bench.sh, from the repository's root: what the sealed world needs.

# shellcheck source=deploy/packages.sh
. deploy/packages.sh
need shellcheck:shellcheck dnsmasq:dnsmasq-base docker-registry:docker-registry squid:squid \
  mkfs.btrfs:btrfs-progs iptables:iptables openssl:openssl jq:jq

# Debian and Ubuntu have no grpcurl.
tools=$(realpath -m "${CARGO_TARGET_DIR:-target}/tools")
export PATH="$PATH:$tools/bin"
if ! command -v grpcurl >/dev/null; then
  echo "Installing grpcurl into $tools" >&2
  if command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$tools" -c conda-forge grpcurl >&2
  else
    mkdir -p "$tools/bin"
    curl -fsSL "https://github.com/fullstorydev/grpcurl/releases/download/v1.9.3/grpcurl_1.9.3_linux_$(uname -m | sed s/aarch64/arm64/).tar.gz" |
      tar -xz -C "$tools/bin" grpcurl
  fi
fi

# Cargo builds as you. What it then runs makes namespaces, and needs root.
cargo_as_root() {
  local runner=()
  [ ${#as_root[@]} = 0 ] ||
    runner=(--config "target.'cfg(unix)'.runner=['sudo', '-E', 'env', '''PATH=$PATH''']")
  cargo "${runner[@]}" "$@"
}
