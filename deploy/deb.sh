#!/usr/bin/env bash
# Builds both packages. Usage: deploy/deb.sh [DIRECTORY OF PROGRAMS] [OUTPUT DIRECTORY]
# With no arguments it builds in release mode first, and writes to target/deb.
set -euo pipefail
umask 022
root=$(cd "$(dirname "$0")/.." && pwd)
target=${CARGO_TARGET_DIR:-$root/target}
[ $# -gt 0 ] || cargo build --release --locked --workspace --manifest-path "$root/Cargo.toml"
programs=$(realpath -e "${1:-$target/release}")
out=$(realpath -m "${2:-$target/deb}")
version=$("$programs/platform-server" --version)
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
mkdir -p "$out" "$stage/debian"
cd "$stage"
# dpkg-shlibdeps insists on this file.
touch debian/control

for source in "$root"/deploy/deb/*; do
  name=${source##*/}
  while read -r mode from to; do
    if [ "$mode" = program ]; then
      install -D "$programs/$from" "$name/usr/bin/$from"
      "$programs/$from" --write-manuals "$name/usr/share"
    else
      install -D -m "$mode" "$root/$from" "$name$to"
    fi
  done <"$source/files"
  gzip -9n "$name"/usr/share/man/man1/*
  install -D -m 644 -t "$name/usr/share/doc/$name" "$root"/docs/*.md
  install -m 644 "$root/LICENSE" "$name/usr/share/doc/$name/copyright"

  size=$(du -sk "$name" | cut -f1)
  install -D -t "$name/DEBIAN" "$source"/{postinst,prerm,postrm}
  find "$name/etc" -type f -printf '/etc/%P\n' | sort >"$name/DEBIAN/conffiles"
  libraries=$(dpkg-shlibdeps -O "$name"/usr/bin/*)
  {
    echo "Package: $name"
    echo "Version: ${version##* }-1"
    echo "Architecture: $(dpkg --print-architecture)"
    echo "Installed-Size: $size"
    sed "s/^Depends: /&${libraries#*=}, /" "$source/control"
  } >"$name/DEBIAN/control"
  dpkg-deb --root-owner-group --build "$name" "$out"
done
