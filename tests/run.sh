#!/usr/bin/env bash
# Runs every check and test. Usage: tests/run.sh [--soak | --vm] [TEST NAME FILTER...]
# Long matrices are sampled by ROOTNODE_SEED; --soak runs them whole. --vm runs the tests that need
# virtual machines, in place of all others.
set -euo pipefail
cd "$(dirname "$0")/.."
mode=
case ${1:-} in --soak | --vm) mode=$1 && shift ;; esac
[ "$mode" != --soak ] || export ROOTNODE_SOAK=1
# Each commit is tried on another sample.
commit=$(git rev-parse --short=8 HEAD 2>/dev/null || echo 1)
export ROOTNODE_SEED=${ROOTNODE_SEED:-$((16#$commit))}
# shellcheck source=tests/tools.sh
. tests/tools.sh

cargo fmt --all --check
ruff check --quiet --no-cache tests/e2e/*.py
shellcheck -x .ci/run deploy/*.sh deploy/deb/*/{post,pre}* deploy/platform/rootnode-admin \
  tests/*.sh tests/vm/*.sh tests/vm/guest/*.sh
# It runs clippy, with every query checked against a real database.
tests/sql.sh --check
need_release

if [ "$mode" = --vm ]; then
  need mmdebstrap:mmdebstrap qemu-system-x86_64:qemu-system-x86 ssh:openssh-client
  need_unpackaged micromamba
  "${as_root[@]}" env "PATH=$PATH" ${DEBIAN_MIRROR:+"DEBIAN_MIRROR=$DEBIAN_MIRROR"} tests/vm/images.sh "$target/vm"
  cargo build --locked --workspace --bins --test vm
  cargo_as_root test --locked --workspace --test vm -- --test-threads=1 --nocapture "$@"
  exit
fi
cargo build --locked --workspace --bins --tests
# Tests mostly wait, so one more than the cores keeps them busy.
cargo_as_root test --locked --workspace --no-fail-fast -- --test-threads=$(($(nproc) + 1)) "$@"
