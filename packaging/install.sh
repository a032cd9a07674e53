#!/bin/sh
# Installs careen into CAREEN_INSTALL_DIR: by default ~/.local/bin, or for root /usr/local/bin.
set -eu

fail() {
  echo "error: $1" >&2
  exit 1
}

# In a function, so that a download that is cut short runs nothing.
main() {
  release=${CAREEN_RELEASE:-@RELEASE@}
  case $(uname -s) in
    Linux) system=linux ;;
    Darwin) system=darwin ;;
    *) fail "there is no careen for $(uname -s)" ;;
  esac
  case $(uname -m) in
    x86_64 | amd64) file=careen-$system-amd64 ;;
    aarch64 | arm64) file=careen-$system-arm64 ;;
    *) fail "there is no careen for $(uname -m) processors" ;;
  esac
  if [ "$(id -u)" = 0 ]; then usual=/usr/local/bin; else usual=$HOME/.local/bin; fi
  folder=${CAREEN_INSTALL_DIR:-$usual}

  mkdir -p "$folder"
  download=$(mktemp "$folder/.careen.XXXXXX")
  trap 'rm -f "$download"' EXIT
  checksums=$(curl -fsSL "$release/SHA256SUMS")
  curl -fsSL -o "$download" "$release/$file"
  if [ $system = darwin ]; then found=$(shasum -a 256 <"$download"); else found=$(sha256sum <"$download"); fi
  echo "$checksums" | grep -qx "${found%% *}  $file" || fail "$file does not have the checksum that its release gives"
  chmod 755 "$download"
  mv -f "$download" "$folder/careen"

  echo "Installed $("$folder/careen" --version) in $folder"
  case :$PATH: in
    *:"$folder":*) ;;
    *) echo "Add that folder to your PATH" ;;
  esac
}

main
