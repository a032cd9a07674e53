# shellcheck shell=sh
# Runs on a host, and needs nothing of careen's or of Kubernetes. It copies no key and no configuration.
exec 2>errors.txt
for unit in careen-agent careen-backup careen-host careen-verifier kubelet containerd; do
  if systemctl cat "$unit" >/dev/null 2>&1; then
    journalctl --no-pager --output=short-iso-precise --lines=20000 --unit="$unit" >"$unit.log"
  fi
done
journalctl --no-pager --dmesg --lines=5000 >kernel.log
{ systemctl --no-pager --failed; systemctl --no-pager status kubelet containerd 'careen-*'; } >services.txt
{ ip address; ip route; iptables-save; } >network.txt
{ uptime; free -m; df -h; } >machine.txt
cp /var/lib/careen/agent.json .
[ ! -e /var/log/cloud-init-output.log ] || tail -c 1M /var/log/cloud-init-output.log >user-data.log
find /var/log/pods -name '*.log' -printf '%P\n' | while read -r log; do
  mkdir -p "pods/${log%/*}"
  tail -c 1M "/var/log/pods/$log" >"pods/$log"
done
true
