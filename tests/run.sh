#!/usr/bin/env bash
# Runs every check and test. Usage: tests/run.sh [--soak] [TEST NAME FILTER...]
# Long matrices are sampled by ROOTNODE_SEED; --soak runs them whole.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" = --soak ]; then
  export ROOTNODE_SOAK=1
  shift
fi
# shellcheck source=tests/tools.sh
. tests/tools.sh

cargo fmt --all --check
shellcheck -x .ci/run deploy/*.sh deploy/deb/*/{post,pre}* deploy/platform/rootnode-admin tests/*.sh
cargo clippy --locked --workspace --all-targets -- -D warnings
cargo build --locked --workspace --bins --tests
# Tests mostly wait, so one more than the cores keeps them busy.
cargo_as_root test --locked --workspace --no-fail-fast -- --test-threads=$(($(nproc) + 1)) "$@"
