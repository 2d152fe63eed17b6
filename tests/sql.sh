#!/usr/bin/env bash
# Checks every query against a throwaway database with the current schema, and writes what builds
# need to know of them to .sqlx/. Run it after you change a query or a migration.
# Usage: tests/sql.sh [--check]. With --check it writes nothing, and fails if .sqlx/ is out of date.
set -euo pipefail
cd "$(dirname "$0")/.."
[ -n "${ROOTNODE_OWN_CLUSTER:-}" ] ||
  ROOTNODE_OWN_CLUSTER=1 exec pg_virtualenv -t tests/sql.sh "$@" >/dev/null

cat migrations/*.sql | psql -Xq -v ON_ERROR_STOP=1
fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
DATABASE_URL=postgres:// SQLX_OFFLINE=false SQLX_OFFLINE_DIR=$fresh \
  cargo clippy --locked --keep-going --workspace --all-targets --test vm -- -D warnings

if [ "${1:-}" != --check ]; then
  rm -rf .sqlx && mkdir .sqlx && cp "$fresh"/*.json .sqlx
# The files' contents differ a little between versions of PostgreSQL. A name is its query's hash.
elif [ "$(ls "$fresh")" != "$(ls .sqlx)" ]; then
  echo ".sqlx/ is out of date: run tests/sql.sh" >&2
  exit 1
fi
