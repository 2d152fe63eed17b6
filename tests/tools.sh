# shellcheck shell=bash
# Sourced by run.sh and bench.sh, from the repository's root: what the sealed world needs.

# shellcheck source=deploy/packages.sh
. deploy/packages.sh
need shellcheck:shellcheck dnsmasq:dnsmasq-base docker-registry:docker-registry squid:squid \
  mkfs.btrfs:btrfs-progs iptables:iptables openssl:openssl jq:jq chromium:chromium \
  '/usr/lib/python3*/ensurepip:python3-venv'
need dpkg-shlibdeps:dpkg-dev docker-compose:docker-compose mkfs.ext4:e2fsprogs pgbouncer:pgbouncer

target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
tools=$target/tools

# need_unpackaged PROGRAM installs one that Debian lacks, if it is missing: from conda-forge where
# there is a micromamba, and otherwise by calling `fetch_PROGRAM DIR`, which fills DIR/bin.
need_unpackaged() {
  local dir="$tools/$1"
  export PATH="$PATH:$dir/bin"
  ! command -v "$1" >/dev/null || return 0
  echo "Installing $1 into $dir" >&2
  if command -v micromamba >/dev/null; then
    micromamba create -y -q -p "$dir" -c conda-forge "$1" >&2
  else
    mkdir -p "$dir/bin"
    "fetch_${1//-/_}" "$dir" >&2
  fi
}

fetch_grpcurl() {
  curl -fsSL "https://github.com/fullstorydev/grpcurl/releases/download/v1.9.3/grpcurl_1.9.3_linux_$(uname -m | sed s/aarch64/arm64/).tar.gz" |
    tar -xz -C "$1/bin" grpcurl
}

fetch_ttyd() {
  curl -fsSL -o "$1/bin/ttyd" "https://github.com/tsl0922/ttyd/releases/download/1.7.7/ttyd.$(uname -m)"
  chmod +x "$1/bin/ttyd"
}

fetch_micromamba() {
  need bzip2:bzip2
  curl -fsSL https://micro.mamba.pm/api/micromamba/linux-64/latest | tar -xj -C "$1" bin/micromamba
}

need_unpackaged grpcurl
need_unpackaged ttyd

# The package is unpacked and not installed, which would start its service.
export PATH="$PATH:$tools/prometheus/usr/bin"
if ! command -v prometheus >/dev/null || ! command -v promtool >/dev/null; then
  echo "Unpacking prometheus into $tools/prometheus" >&2
  mkdir -p "$tools/prometheus"
  "${as_root[@]}" apt-get update -qq
  (
    cd "$tools/prometheus" || exit
    # Newer releases have promtool in a package of its own.
    mapfile -t packages < <(apt-cache pkgnames prom | grep -xE 'prometheus|promtool')
    apt-get download -qq "${packages[@]}"
    for package in ./*.deb; do dpkg-deb -x "$package" . && rm "$package"; done
  ) >&2
fi

# need_from_pypi PROGRAM PACKAGE... installs it in a virtual environment of its own.
need_from_pypi() {
  local dir="$tools/$1"
  export PATH="$PATH:$dir/bin"
  [ ! -x "$dir/bin/$1" ] || return 0
  echo "Installing $1 into $dir" >&2
  python3 -m venv "$dir"
  "$dir/bin/pip" install -q "${@:2}" >&2
}

need_from_pypi schemathesis schemathesis==4.32.5
need_from_pypi openapi-python-client openapi-python-client==0.29.1 mypy==1.18.2 \
  python-dateutil types-python-dateutil attrs

# Leaves the last release in target/released: its sources, with its programs in target/debug there.
need_release() {
  local commit=75bee57 dir=$target/released
  [ "$(cat "$dir/commit" 2>/dev/null)" != $commit ] || return 0
  echo "Building $commit into $dir" >&2
  rm -rf "$dir" && mkdir -p "$dir"
  git archive $commit | tar -x -C "$dir"
  cargo build --locked --manifest-path "$dir/Cargo.toml" --target-dir "$dir/target" \
    --workspace --exclude rootnode-tests --bins
  rm -r "$dir"/target/debug/{build,deps,incremental}
  echo $commit >"$dir/commit"
}

# Cargo builds as you. What it then runs makes namespaces, and needs root.
cargo_as_root() {
  local runner=()
  [ ${#as_root[@]} = 0 ] ||
    runner=(--config "target.'cfg(unix)'.runner=['sudo', '-E', 'env', '''PATH=$PATH''']")
  cargo "${runner[@]}" "$@"
}
