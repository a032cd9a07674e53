//! How etcd gets from the version that runs to the one that is wanted. No I/O.
//!
//! Its upgrade guides let it leave a minor only once every member is at a late patch of it: the stepping stone.

use careen_api::ETCD_STEPPING_STONES;
use careen_api::kubeadm::ClusterConfiguration;

use crate::plan::images::{self, version_of};
use crate::pod_file::PodFile;

type Version = [u32; 3];

/// What one run does with one member. By default it goes straight to the wanted version.
#[derive(Debug, Default, PartialEq, Eq)]
pub(super) struct Route {
    /// The tag that it must first be healthy on.
    pub via: Option<&'static str>,
    pub halt: Option<Halt>,
}

/// Where it ends, short of the wanted version.
#[derive(Debug, PartialEq, Eq)]
pub struct Halt {
    pub tag: String,
    pub reason: String,
}

impl Route {
    /// `others` is the oldest version among the other members, and `missing` has the tags that cannot be had.
    pub(super) fn plan(running: &str, others: Option<Version>, wanted: Version, missing: &[String]) -> Self {
        let halt = |via, tag: &str, reason| Self { via, halt: Some(Halt { tag: tag.to_owned(), reason }) };
        let can_have = |tag: &str| !missing.iter().any(|it| it == tag);
        let Some(own @ [major, minor, _]) = version_of(running) else { return Self::default() };
        if wanted < own {
            return halt(None, running, format!("etcd is never downgraded, and {} is older", show(wanted)));
        }
        if wanted[..2] == own[..2] {
            return Self::default();
        }
        let stone = intermediate_tag(major, minor);
        let least = stone.and_then(version_of).unwrap_or([major, minor, 0]);
        let rule = format!("etcd's guide wants all members at {} or later before {}", show(least), show(wanted));
        let via = stone.filter(|_| own < least);
        if let Some(tag) = via.filter(|tag| !can_have(tag)) {
            return halt(None, running, format!("{rule}, and the image of {tag} cannot be had"));
        }
        if others.is_some_and(|oldest| oldest < least) {
            return halt(None, via.unwrap_or(running), rule);
        }
        let next = minor.saturating_add(1);
        if wanted[..2] == [major, next] {
            return Self { via, halt: None };
        }
        let rule = format!("etcd moves one minor at a time towards {}", show(wanted));
        match intermediate_tag(major, next).filter(|tag| can_have(tag)) {
            Some(tag) => halt(via, tag, rule),
            None => halt(None, running, rule),
        }
    }

    /// The tags on it that neither the cluster nor the release has brought.
    pub(super) fn extra_tags(&self, running: &str) -> Vec<String> {
        let end = self.halt.as_ref().map(|halt| halt.tag.as_str()).filter(|tag| *tag != running);
        self.via.into_iter().chain(end).map(str::to_owned).collect()
    }
}

fn intermediate_tag(major: u32, minor: u32) -> Option<&'static str> {
    ETCD_STEPPING_STONES.into_iter().find(|tag| version_of(tag).is_some_and(|it| it[..2] == [major, minor]))
}

fn show(version: Version) -> String {
    version.map(|number| number.to_string()).join(".")
}

/// For members that are all at `running` and are replaced in one round: where that round ends, if short of `wanted`.
pub fn etcd_halt(running: &str, wanted: &str) -> Option<Halt> {
    Route::plan(running, version_of(running), version_of(wanted)?, &[]).halt
}

/// Whether the member with this manifest is on an older minor than the configuration's.
pub fn etcd_is_behind(manifest: String, cluster: &ClusterConfiguration) -> bool {
    let running = PodFile::parse(manifest).ok().and_then(|file| version_of(file.tag()));
    running.is_some_and(|running| running[..2] < images::etcd_version(cluster)[..2])
}

pub fn etcd_image(cluster: &ClusterConfiguration, tag: &str) -> String {
    images::etcd(&with_etcd_tag(cluster, tag))
}

pub(super) fn with_etcd_tag(cluster: &ClusterConfiguration, tag: &str) -> ClusterConfiguration {
    let mut cluster = cluster.clone();
    cluster.etcd.local.iter_mut().for_each(|local| tag.clone_into(&mut local.image_tag));
    cluster
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The tags that the member runs, in turn. A last `!` marks a halt.
    fn tags(running: &str, others: &str, wanted: &str, missing: &str) -> String {
        let Route { via, halt } =
            Route::plan(running, version_of(others), version_of(wanted).unwrap(), &[missing.into()]);
        let end = halt.map_or(wanted.into(), |halt| halt.tag + "!");
        via.into_iter().chain([&*end]).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_lone_member_passes_the_stone_in_one_run() {
        assert_eq!(tags("3.5.21-0", "", "3.6.5-0", ""), "3.5.32-0 3.6.5-0");
        assert_eq!(tags("3.6.8-0", "", "3.7.0-0", ""), "3.6.11-0 3.7.0-0");
        assert_eq!(tags("3.5.35-0", "", "3.6.5-0", ""), "3.6.5-0");
        assert_eq!(tags("3.5.16-0", "", "3.5.24-0", ""), "3.5.24-0");
    }

    #[test]
    fn no_member_leaves_its_minor_while_another_is_short_of_the_stone() {
        assert_eq!(tags("3.5.24-0", "3.5.24", "3.6.5-0", ""), "3.5.32-0!");
        assert_eq!(tags("3.5.32-0", "3.5.24", "3.6.5-0", ""), "3.5.32-0!");
        assert_eq!(tags("3.5.32-0", "3.5.32", "3.6.5-0", ""), "3.6.5-0");
        assert_eq!(tags("3.6.11-0", "3.5.32", "3.7.0-0", ""), "3.6.11-0!");
        assert_eq!(tags("3.6.4-0", "3.5.21", "3.6.5-0", ""), "3.6.5-0");
    }

    #[test]
    fn it_never_goes_back_skips_a_minor_or_moves_without_the_stone() {
        assert_eq!(tags("3.5.24-0", "", "3.5.21-0", ""), "3.5.24-0!");
        assert_eq!(tags("3.5.24-0", "", "3.7.0-0", ""), "3.5.32-0 3.6.11-0!");
        assert_eq!(tags("3.5.24-0", "", "3.7.0-0", "3.6.11-0"), "3.5.24-0!");
        assert_eq!(tags("3.5.24-0", "", "3.6.5-0", "3.5.32-0"), "3.5.24-0!");
        assert_eq!(tags("3.7.0-0", "", "3.9.0-0", ""), "3.7.0-0!");
    }

    #[test]
    fn only_an_older_minor_is_behind() {
        let cluster = &with_etcd_tag(&ClusterConfiguration::default(), "3.6.5-0");
        let is_behind = |tag| etcd_is_behind(format!("spec: {{containers: [image: 'a/etcd:{tag}']}}"), cluster);
        assert_eq!(["3.5.32-0", "3.6.4-0", "3.7.0-0"].map(is_behind), [true, false, false]);
    }
}
