//! Moving etcd to the tag of new components. Each round replaces every control plane, and a new minor takes two.

use careen_core::shell::quoted;
use careen_core::{Context, Reporter, Result};
use careen_kubeadm::upgrade::{Halt, etcd_halt, etcd_image};
use serde::{Deserialize, Serialize};

use super::session::Session;
use super::ssm;
use super::state::State;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Journey {
    pub goal: String,
    /// Some members may not have the tag of the state's facts yet, so that tag must not move on.
    is_mid_round: bool,
}

impl State {
    pub(super) fn aim_etcd_at(&mut self, goal: &str) {
        let is_mid_round = self.etcd.as_ref().is_some_and(|journey| journey.is_mid_round);
        let running = self.resolved.etcd_tag.get_or_insert_with(|| goal.to_owned());
        self.etcd = (running != goal || is_mid_round).then(|| Journey { goal: goal.to_owned(), is_mid_round });
    }

    /// Every member has the tag of the facts.
    pub(super) fn end_etcd_round(&mut self) {
        self.etcd.take_if(|journey| self.resolved.etcd_tag.as_ref() == Some(&journey.goal));
        self.etcd.iter_mut().for_each(|journey| journey.is_mid_round = false);
    }

    /// The tag that a round may take etcd to now, and why that is not the goal, if it is not.
    fn next_etcd_tag(&self) -> Option<(String, Option<String>)> {
        let goal = &self.etcd.as_ref().filter(|journey| !journey.is_mid_round)?.goal;
        let halt = etcd_halt(self.resolved.etcd_tag.as_ref()?, goal);
        Some(halt.map_or((goal.clone(), None), |Halt { tag, reason }| (tag, Some(reason))))
    }

    fn begin_etcd_round(&mut self, tag: String) {
        self.resolved.etcd_tag = Some(tag);
        self.etcd.iter_mut().for_each(|journey| journey.is_mid_round = true);
    }
}

impl Session {
    /// Chooses the tag that new control planes get. Where etcd cannot go on, it stays until the next version.
    pub(super) async fn advance_etcd(&mut self, reporter: &Reporter) -> Result<()> {
        let Some((tag, reason)) = self.state.next_etcd_tag() else { return Ok(()) };
        let running = self.state.resolved.etcd_tag.clone().unwrap_or_default();
        let obstacle = match reason {
            Some(reason) if tag == running => Some(reason),
            Some(reason) => self.try_pull(&tag).await.err().map(|failure| format!("{reason}, and {failure}")),
            None => None,
        };
        match obstacle {
            Some(why) => {
                reporter.warn(format!("etcd stays at {running}: {why}"));
                self.state.etcd = None;
            }
            None => self.state.begin_etcd_round(tag),
        }
        self.save().await
    }

    /// No bundle has this image, so a control plane shows that instances can pull it before any is replaced.
    async fn try_pull(&self, tag: &str) -> Result<()> {
        let is_control_plane = |name: &str| self.design.groups.iter().any(|it| it.name == name && it.slot.is_some());
        let instance = self.found.instances.iter().find(|it| is_control_plane(&it.group));
        let (id, image) = (&instance.context("no control plane runs")?.id, etcd_image(&self.design.spec.cluster, tag));
        let script = format!("ctr --namespace=k8s.io images pull {} >/dev/null 2>log || exit 1", quoted(&image));
        ssm::collect(&self.aws, id, &script).await.map(drop).with_context(|| format!("{id} could not pull {image}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn round(state: &mut State) -> Option<String> {
        let (tag, _) = state.next_etcd_tag()?;
        state.begin_etcd_round(tag.clone());
        Some(tag)
    }

    #[test]
    fn a_new_minor_takes_two_rounds_and_one_that_was_cut_short_is_finished_first() {
        let mut state = State::default();
        state.aim_etcd_at("3.5.21-0");
        assert_eq!((round(&mut state), state.resolved.etcd_tag.as_deref()), (None, Some("3.5.21-0")));
        state.aim_etcd_at("3.6.4-0");
        assert_eq!(round(&mut state).unwrap(), "3.5.32-0");
        state.aim_etcd_at("3.6.5-0");
        assert_eq!(round(&mut state), None);
        state.end_etcd_round();
        assert_eq!(round(&mut state).unwrap(), "3.6.5-0");
        state.end_etcd_round();
        assert_eq!(state.etcd, None);
    }
}
