//! A systemd timer that renews a control plane's certificates ahead of their end.

use careen_api::kubeadm::{Duration, Timeouts};
use careen_core::{Failure, Result};

use crate::host::has_systemd;
use crate::installed::Installed;
use crate::systemd;

const SERVICE: &str = "careen-renew.service";
const TIMER: &str = "careen-renew.timer";

pub async fn enable(ahead: Duration) -> Result<()> {
    Installed::observe(Timeouts::default())?.require_control_plane()?;
    let arguments = format!("certs renew all --restart --expiring-within={ahead}");
    if !has_systemd() {
        return Err(Failure::new("this host has no systemd").hint(format!("have cron run `careen {arguments}` daily")));
    }
    let about = "[Unit]\nDescription=Renew the control plane's certificates\n";
    let service = format!("{about}\n[Service]\nType=oneshot\nExecStart={} {arguments}\n", systemd::own_program()?);
    // The delay keeps a cluster's control planes from restarting together.
    let timer = format!(
        "{about}\n[Timer]\nOnCalendar=daily\nRandomizedDelaySec=12h\nPersistent=true\n\n[Install]\nWantedBy=timers.target\n"
    );
    systemd::install_timer((TIMER, &timer), (SERVICE, &service)).await
}

pub fn is_enabled() -> bool {
    systemd::path_of(TIMER).exists()
}

pub async fn disable() -> Result<()> {
    if has_systemd() { systemd::uninstall(&[TIMER, SERVICE]).await } else { Ok(()) }
}
