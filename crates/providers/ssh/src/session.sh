# shellcheck shell=sh
# Locks this host if CAREEN_SESSION is set, describes it, and stays for as long as its caller is heard from. $1 says who
# that is. It needs nothing of careen's, and writes only in /run.
say() { printf 'careen: %s %s\n' "$1" "$2"; }
content() { [ ! -f "$2" ] || say "$1" "$(base64 <"$2" | tr -d '\n')"; }
has() { command -v "$1" >/dev/null; }

if [ -n "${CAREEN_SESSION:-}" ] && has flock; then
  umask 077
  mkdir -p "${CAREEN_SESSION%/*}"
  exec 9>>"${CAREEN_SESSION%/*}/lock"
  flock -n 9 || { say busy "$(cat "${CAREEN_SESSION%/*}/lock")"; say end ''; exit; }
  printf %s "$1" >"${CAREEN_SESSION%/*}/lock"
  exec 8>"$CAREEN_SESSION"
  flock 8
  trap 'rm -f "$CAREEN_SESSION"' EXIT
fi

{
  say system "$(uname -s)"
  say processor "$(uname -m)"
  say hostname "$(uname -n)"
  say time "$(date +%s)"
  say cpus "$(nproc)"
  say memory "$(sed -n 's/^MemTotal: *\([0-9]*\).*/\1/p' /proc/meminfo)"
  say room "$(df -Pk /var/lib | { read -r _; read -r _ _ _ free _; echo "$free"; })"
  say arrival "$(echo "$SSH_CONNECTION" | cut -d' ' -f3)"
  say source "$(ip -4 route get 203.0.113.1 | sed -n 's/.* src \([0-9.]*\).*/\1/p')"
  [ -d /run/systemd/system ] || say lacks systemd
  for program in base64 bridge flock ip iptables iptables-restore losetup mount ss tar timeout; do
    has "$program" || say lacks "$program"
  done
  [ "$(wc -l </proc/swaps)" -le 1 ] || say swap on
  ip -o -4 address | while read -r _ _ _ range _; do say address "${range%/*}"; done
  ss -Hltn | while read -r _ _ _ own _; do say port "${own##*:}"; done
  for path in /etc/kubernetes/kubelet.conf /etc/kubernetes/manifests/kube-apiserver.yaml /etc/kubernetes/pki/ca.crt \
    /var/lib/etcd/member /var/lib/kubelet/config.yaml /var/lib/k0s /var/lib/rancher/k3s /var/lib/rancher/rke2 /var/snap/microk8s; do
    [ ! -e "$path" ] || say trace "$path"
  done
  say authority "$(sed -n 's/.*certificate-authority-data: *"*\([A-Za-z0-9+/=]*\).*/\1/p' /etc/kubernetes/kubelet.conf | head -n 1)"
  say api-port "$(sed -n 's/.*--secure-port=\([0-9]*\).*/\1/p' /etc/kubernetes/manifests/kube-apiserver.yaml | tail -n 1)"
  say kubelet "$(systemctl is-active kubelet)"
  say build "$(cat /opt/careen/bin/build)"
  say applied "$(cat /var/lib/careen/settings.sha256)"
  say current "$(basename "$(readlink /opt/careen/current)")"
  for mark in /opt/careen/releases/*/loaded; do
    [ ! -e "$mark" ] || say release "$(basename "${mark%/*}")"
  done
  content member /var/lib/careen/member.json
  content state /etc/careen/cluster.json
} 2>/dev/null
say end ''

# A caller that is cut off never closes this.
while beat=$(timeout 30 head -c 1) && [ -n "$beat" ]; do :; done
