#!/usr/bin/env bash
# Runs the benchmarks of docs/performance.md on release builds. Usage: tests/bench.sh [NAME]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
. tests/tools.sh

# What the gateway is measured with, and beside.
need wrk:wrk nginx:nginx-light
fetch_configurable_http_proxy() {
  need npm:npm
  npm install --global --prefix "$1" configurable-http-proxy
}
need_unpackaged configurable-http-proxy

cargo build --locked --release --workspace --bins --bench "${1:-*}"
cargo_as_root bench --locked --workspace --bench "${1:-*}"
