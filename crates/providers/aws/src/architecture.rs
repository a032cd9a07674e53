//! The processor of a cluster's instances. It follows from their types, and never from the caller's machine.

use careen_api::cluster::AwsSpec;
use careen_core::{Failure, Result};

pub(super) const USUAL_INSTANCE_TYPE: &str = "t3.large";

/// As EC2 spells it. A cluster has one machine image, so all of its groups must agree.
pub(super) fn of_groups<'a>(aws: &AwsSpec, groups: impl IntoIterator<Item = &'a str>) -> Result<&'static str> {
    let type_of =
        |group: &str| aws.groups.get(group).and_then(|own| own.instance_type.as_ref()).or(aws.instance_type.as_ref());
    let types =
        Vec::from_iter(groups.into_iter().map(|group| type_of(group).map_or(USUAL_INSTANCE_TYPE, String::as_str)));
    match (types.iter().find(|it| is_graviton(it)), types.iter().find(|it| !is_graviton(it))) {
        (Some(arm), Some(other)) => Err(Failure::bad_input(format!("{arm} is for arm64, and {other} is for x86_64"))
            .hint("give every group a type of the same architecture")),
        (Some(_), None) => Ok("arm64"),
        (None, _) => Ok("x86_64"),
    }
}

/// A family's name has a `g` right after its generation, except in the first.
fn is_graviton(instance_type: &str) -> bool {
    let options = instance_type.trim_start_matches(char::is_alphabetic).trim_start_matches(char::is_numeric);
    options.starts_with('g') || instance_type.starts_with("a1.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_instance_types_decide_and_must_agree() {
        assert!(["t4g.large", "c7gn.xlarge", "im4gn.large", "g5g.metal", "a1.medium"].into_iter().all(is_graviton));
        assert!(
            !["t3.large", "g4dn.xlarge", "m7i-flex.large", "u-6tb1.metal", "gr6.4xlarge"].into_iter().any(is_graviton)
        );
        let mut aws: AwsSpec = serde_json::from_str(r#"{"region": "eu-west-1", "state": "s3://bucket"}"#).unwrap();
        assert_eq!(of_groups(&aws, ["control-plane"]).unwrap(), "x86_64");
        aws.groups.entry("big".into()).or_default().instance_type = Some("m7g.large".into());
        assert_eq!(
            of_groups(&aws, ["control-plane", "big"]).unwrap_err().chain,
            ["m7g.large is for arm64, and t3.large is for x86_64"]
        );
        aws.instance_type = Some("t4g.large".into());
        assert_eq!(of_groups(&aws, ["control-plane", "big"]).unwrap(), "arm64");
    }
}
