# shellcheck shell=bash
# private_apt FOLDER STATUS SOURCE...: from here on, apt_get works in FOLDER and leaves this machine's packages alone.
# STATUS is dpkg's list of what counts as installed. A SOURCE is "deb SUITE" or "deb-src SUITE".
private_apt() {
  local folder=$1 status=$2 mirror source target
  mkdir -p "$folder"/{lists/partial,cache/archives/partial,none}
  mirror=$(awk '/^URIs:/ {print $2; exit}' /etc/apt/sources.list.d/debian.sources)
  for source in "${@:3}"; do
    [[ $source == deb-src* ]] && target=Sources || target=Packages
    echo "${source% *} [target=$target signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror ${source#* } main"
  done >"$folder/sources.list"
  apt_options=(-qq -o APT::Sandbox::User=root -o "Dir::State::Lists=$folder/lists" -o "Dir::Cache=$folder/cache"
    -o "Dir::State::status=$status" -o "Dir::Etc::SourceList=$folder/sources.list" -o "Dir::Etc::SourceParts=$folder/none")
  apt_get update
}

apt_get() { apt-get "${apt_options[@]}" "$@"; }
