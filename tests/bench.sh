#!/usr/bin/env bash
# Runs the benchmarks of docs/performance.md on release builds.
# Usage: tests/bench.sh [peers|scale] [PART...]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
. tests/tools.sh

# The load generator and the peers.
need wrk:wrk nginx:nginx-light
fetch_configurable_http_proxy() {
  need npm:npm
  npm install --global --prefix "$1" configurable-http-proxy
}
need_unpackaged configurable-http-proxy
# JupyterHub's documentation recommends PostgreSQL and pycurl for production.
need_from_pypi jupyterhub jupyterhub==6.1.1 dockerspawner==14.0.0 psycopg2-binary pycurl

cargo build --locked --release --workspace --bins --bench "${1:-*}"
cargo_as_root bench --locked --workspace --bench "${1:-*}" -- "${@:2}"
