//! A component's command line.

use std::fmt::Display;

use careen_api::Release;
use careen_api::kubeadm::Arg;

#[derive(Default)]
pub(super) struct Flags(Vec<Arg>);

impl Flags {
    pub(super) fn set(&mut self, name: &str, value: impl Display) {
        self.0.push(Arg::new(name, value.to_string()));
    }

    /// A user's flag replaces the default of that name, and may repeat. kubeadm sorts by name, then by value.
    pub(super) fn overridden_by(mut self, extra: &[Arg], release: &Release) -> Vec<String> {
        self.0.retain(|default| extra.iter().all(|given| given.name != default.name));
        let sorted = self.0.len() + if release.keeps_order_of_extra_args { 0 } else { extra.len() };
        self.0.extend_from_slice(extra);
        self.0[..sorted].sort_by(|left, right| (&left.name, &left.value).cmp(&(&right.name, &right.value)));
        self.0.iter().map(|Arg { name, value }| format!("--{name}={value}")).collect()
    }
}
