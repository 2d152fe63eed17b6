# shellcheck shell=bash
# Sourced by deploy/dev.sh and tests/run.sh.

as_root=()
[ "$(id -u)" = 0 ] || as_root=(sudo)
export PATH="$PATH:/usr/sbin:/sbin"

# need PROGRAM:PACKAGE... installs the package of each program that is missing.
need() {
  local pair missing=()
  for pair; do
    command -v "${pair%:*}" >/dev/null || compgen -G "${pair%:*}" >/dev/null || missing+=("${pair##*:}")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "${missing[@]}" >&2
}

need cc:build-essential dockerd:docker.io nft:nftables ip:iproute2 curl:curl \
  '/usr/lib/postgresql/*/bin/initdb:postgresql' /bin/busybox:busybox-static
