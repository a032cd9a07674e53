//! Kubernetes versions, and which of them careen knows.

use std::{borrow::Cow, cmp::Ordering, fmt, str::FromStr};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

/// The releases that careen is tested with, oldest first.
const TESTED: [KubernetesVersion; 2] = [KubernetesVersion::new(1, 33, 4), KubernetesVersion::DEFAULT];

/// A semantic version, ordered as one. A tested minor without its patch (`1.34`) parses as the tested patch.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct KubernetesVersion {
    pub major: u32,
    pub minor: u32,
    pub patch: u32,
    pub pre_release: Option<String>,
    pub build: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum VersionError {
    #[error("{0:?} is not a Kubernetes version; write one like {default}", default = KubernetesVersion::DEFAULT)]
    Malformed(String),
    #[error("Kubernetes {0} needs its patch number, as in {0}.0")]
    NoPatch(String),
    #[error("Kubernetes {0} is too old; careen runs {oldest} and newer", oldest = TESTED[0].minor_release())]
    TooOld(String),
}

impl KubernetesVersion {
    pub const DEFAULT: Self = Self::new(1, 34, 3);

    pub const fn new(major: u32, minor: u32, patch: u32) -> Self {
        Self { major, minor, patch, pre_release: None, build: None }
    }

    /// Also takes kubeadm's labels (`stable`, `stable-1`, `latest-1.33`). No release server is asked: a label means
    /// the tested release.
    pub fn from_label(text: &str) -> Result<Self, VersionError> {
        let label = text.strip_prefix("release/").unwrap_or(text);
        match label.strip_prefix("stable").or_else(|| label.strip_prefix("latest")) {
            Some("" | "-1") => Ok(Self::DEFAULT),
            Some(rest) => rest.strip_prefix('-').unwrap_or(text).parse(),
            None => label.parse(),
        }
    }

    /// The version without its `v`.
    pub fn bare(&self) -> String {
        let suffix = |mark, part: &Option<String>| part.as_ref().map(|p| format!("{mark}{p}")).unwrap_or_default();
        format!("{}.{}{}{}", self.minor_release(), self.patch, suffix('-', &self.pre_release), suffix('+', &self.build))
    }

    pub fn is_tested(&self) -> bool {
        TESTED.iter().any(|tested| (tested.major, tested.minor) == (self.major, self.minor))
    }

    /// The warning to show for a minor that is newer than any tested one.
    pub fn untested_warning(&self) -> Option<String> {
        (!self.is_tested() && *self > Self::DEFAULT).then(|| {
            let newest = Self::DEFAULT.minor_release();
            format!("Kubernetes {} is newer than {newest}, the newest that careen is tested with", self.bare())
        })
    }

    /// Refuses a minor that is older than every tested one.
    pub fn require_supported(&self) -> Result<(), VersionError> {
        if self.is_too_old() { Err(VersionError::TooOld(self.bare())) } else { Ok(()) }
    }

    fn is_too_old(&self) -> bool {
        (self.major, self.minor) < (TESTED[0].major, TESTED[0].minor)
    }

    fn minor_release(&self) -> String {
        format!("{}.{}", self.major, self.minor)
    }

    fn precedence(&self) -> impl Ord {
        // `Ok` sorts before `Err`, as numeric identifiers do before the others.
        let identifiers: Vec<Result<u64, &str>> =
            self.pre_release.iter().flat_map(|pre| pre.split('.')).map(|id| id.parse().map_err(|_| id)).collect();
        (self.major, self.minor, self.patch, self.pre_release.is_none(), identifiers, &self.pre_release, &self.build)
    }
}

impl Default for KubernetesVersion {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl FromStr for KubernetesVersion {
    type Err = VersionError;

    fn from_str(text: &str) -> Result<Self, VersionError> {
        let malformed = || VersionError::Malformed(text.to_owned());
        let bare = text.trim().strip_prefix('v').unwrap_or(text.trim());
        let (rest, build) = split_suffix(bare, '+').ok_or_else(malformed)?;
        let (numbers, pre_release) = split_suffix(rest, '-').ok_or_else(malformed)?;
        let numbers: Option<Vec<u32>> =
            numbers.split('.').map(|part| part.parse().ok().filter(|n: &u32| n.to_string() == part)).collect();
        match numbers.as_deref() {
            Some(&[major, minor, patch]) => Ok(Self { major, minor, patch, pre_release, build }),
            Some(&[major, minor]) if pre_release.is_none() && build.is_none() => {
                if Self::new(major, minor, 0).is_too_old() {
                    return Err(VersionError::TooOld(bare.to_owned()));
                }
                let tested = TESTED.into_iter().find(|tested| (tested.major, tested.minor) == (major, minor));
                tested.ok_or_else(|| VersionError::NoPatch(bare.to_owned()))
            }
            _ => Err(malformed()),
        }
    }
}

/// `None` if there is a suffix and it is not a list of identifiers.
fn split_suffix(text: &str, mark: char) -> Option<(&str, Option<String>)> {
    let Some((rest, suffix)) = text.split_once(mark) else { return Some((text, None)) };
    let is_identifier = |id: &str| !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
    suffix.split('.').all(is_identifier).then(|| (rest, Some(suffix.to_owned())))
}

impl fmt::Display for KubernetesVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("v{}", self.bare()))
    }
}

impl Ord for KubernetesVersion {
    fn cmp(&self, other: &Self) -> Ordering {
        self.precedence().cmp(&other.precedence())
    }
}

impl PartialOrd for KubernetesVersion {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl TryFrom<String> for KubernetesVersion {
    type Error = VersionError;

    fn try_from(text: String) -> Result<Self, VersionError> {
        text.parse()
    }
}

impl From<KubernetesVersion> for String {
    fn from(version: KubernetesVersion) -> Self {
        version.to_string()
    }
}

impl JsonSchema for KubernetesVersion {
    fn schema_name() -> Cow<'static, str> {
        "KubernetesVersion".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "kubernetes-version"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<KubernetesVersion, VersionError> {
        text.parse()
    }

    #[test]
    fn spellings() {
        assert_eq!(parse("1.34.3"), parse("v1.34.3"));
        assert_eq!(parse("1.33").unwrap().to_string(), "v1.33.4");
        assert_eq!(parse("v1.35.0-rc.1+a-b").unwrap().bare(), "1.35.0-rc.1+a-b");
        assert_eq!(parse("1.35"), Err(VersionError::NoPatch("1.35".into())));
        assert_eq!(parse("1.30"), Err(VersionError::TooOld("1.30".into())));
        for bad in ["", "1", "1.34.", "1.034.3", "1.34.3.1", "1.34.3-", "1.34.3-a/b", "vv1.34.3", "stable"] {
            assert_eq!(parse(bad), Err(VersionError::Malformed(bad.into())));
        }
    }

    #[test]
    fn labels_mean_tested_releases() {
        assert_eq!(KubernetesVersion::from_label("stable-1"), parse("1.34.3"));
        assert_eq!(KubernetesVersion::from_label("latest-1.33"), parse("1.33.4"));
        assert!(KubernetesVersion::from_label("stable1.33").is_err());
    }

    #[test]
    fn ordered_by_precedence() {
        let rising = ["1.9.0", "1.34.0-alpha.2", "1.34.0-alpha.10", "1.34.0-rc.0", "1.34.0", "1.34.10"];
        assert!(rising.map(|text| parse(text).unwrap()).windows(2).all(|pair| pair[0] < pair[1]));
    }
}
