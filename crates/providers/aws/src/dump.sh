# shellcheck shell=bash
# Runs on an instance, and needs nothing of careen's or of Kubernetes. It copies no key and no configuration.
exec 2>errors.txt
for unit in careen-agent careen-verifier kubelet containerd; do
  journalctl --no-pager --output=short-iso-precise --lines=20000 --unit="$unit" >"$unit.log"
done
journalctl --no-pager --dmesg --lines=5000 >kernel.log
{ systemctl --no-pager --failed; systemctl --no-pager status kubelet containerd careen-agent; } >services.txt
{ ip address; ip route; iptables-save; } >network.txt
{ uptime; free -m; df -h; } >machine.txt
cp /var/lib/careen/agent.json .
tail -c 1M /var/log/cloud-init-output.log >user-data.log
find /var/log/pods -name '*.log' -printf '%P\n' | while read -r log; do
  mkdir -p "pods/${log%/*}"
  tail -c 1M "/var/log/pods/$log" >"pods/$log"
done
true
