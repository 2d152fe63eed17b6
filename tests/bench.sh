#!/usr/bin/env bash
# Runs the benchmarks of docs/performance.md on release builds. Usage: tests/bench.sh [NAME]
set -euo pipefail
cd "$(dirname "$0")/.."
# shellcheck source=tests/tools.sh
. tests/tools.sh

cargo build --locked --release --workspace --bins --bench "${1:-*}"
cargo_as_root bench --locked --workspace --bench "${1:-*}"
