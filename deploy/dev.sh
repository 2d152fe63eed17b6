#!/usr/bin/env bash
# Runs the whole system on this machine until Ctrl-C. Usage: deploy/dev.sh [--dir DIR] [--no-demo]
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
# shellcheck source=deploy/packages.sh
. "$root/deploy/packages.sh"

cargo build --release --locked --workspace --manifest-path "$root/Cargo.toml"
exec "${as_root[@]}" env ROOTNODE_DEV_DIR="$root/.dev" ${DOCKER_HOST:+"DOCKER_HOST=$DOCKER_HOST"} \
  ${ROOTNODE_SUBNET_POOL:+"ROOTNODE_SUBNET_POOL=$ROOTNODE_SUBNET_POOL"} \
  "${CARGO_TARGET_DIR:-$root/target}/release/rootnode-dev" "$@"
