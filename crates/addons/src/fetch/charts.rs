//! Charts from Helm repositories, by version or range.

use std::collections::HashMap;
use std::path::Path;

use careen_api::addon::HelmRepository;
use careen_api::{input, yaml};
use careen_components::blocking;
use careen_core::{Context, Failure, Result};
use itertools::Itertools;
use semver::{Version, VersionReq};
use serde::Deserialize;

use super::credentials::Access;
use super::{digest_of, oci, parse_url, place};

#[derive(Deserialize)]
struct Index {
    entries: HashMap<String, Vec<Published>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Published {
    version: String,
    digest: String,
    urls: Vec<String>,
}

/// Gives the digest of the chart's archive, or in a registry that of its manifest.
pub(super) async fn download(chart: &HelmRepository, access: &Access, into: &Path) -> Result<String> {
    let (base, wanted) = (chart.url.trim_end_matches('/'), chart.version.as_deref().unwrap_or("*"));
    if oci::Reference::is_url(base) {
        let mut reference = oci::Reference::parse(&format!("{base}/{}", chart.chart))?;
        reference.version = match Version::parse(wanted.trim_start_matches('v')) {
            Ok(_) => wanted.replace('+', "_"),
            Err(_) => {
                let versions: Vec<_> = reference.tags(access).await?.iter().map(|tag| tag.replace('_', "+")).collect();
                versions[choose(&versions, wanted)?].replace('+', "_")
            }
        };
        return oci::pull(&reference, access, into).await;
    }
    let index_url = parse_url(&format!("{base}/index.yaml"))?;
    let text = access.get(&index_url, true).await?;
    let index = blocking(move || Ok(yaml::from_str::<Index>(&input::decode("it", text)?)?)).await;
    let mut index = index.with_context(|| format!("{index_url} is not the index of a Helm repository"))?;
    let absent = || Failure::bad_input(format!("the repository has no chart named {}", chart.chart));
    let all = index.entries.remove(&chart.chart).ok_or_else(absent)?;
    let published = &all[choose(&all.iter().map(|one| one.version.clone()).collect::<Vec<_>>(), wanted)?];
    let url = published.urls.first().context("the index gives no URL for it")?;
    if oci::Reference::is_url(url) {
        // As in Helm, a URL without a tag means the chart's version.
        let has_version = url.rsplit('/').next().is_some_and(|name| name.contains([':', '@']));
        let url = if has_version { url.clone() } else { format!("{url}:{}", published.version) };
        let (reference, without_login) = (oci::Reference::parse(&url)?, access.without_login());
        let is_same_server = reference.repository.origin() == index_url.origin();
        return oci::pull(&reference, if is_same_server { access } else { &without_login }, into).await;
    }
    let url = index_url.join(url)?;
    let content = access.get(&url, url.origin() == index_url.origin()).await?;
    let digest = digest_of(&content);
    if !published.digest.is_empty() && !digest.ends_with(&published.digest) {
        return Err(Failure::new(format!("its digest is {digest}, and the index says {}", published.digest)));
    }
    place(vec![(chart.chart.clone(), content)], into).await.map(|()| digest)
}

/// The index of the version that is named, or of the newest in a range.
fn choose(versions: &[String], wanted: &str) -> Result<usize> {
    if let Some(exact) = versions.iter().position(|version| version == wanted) {
        return Ok(exact);
    }
    let ranges: Option<Vec<_>> = wanted.split("||").map(range).collect();
    let ranges = ranges.ok_or_else(|| Failure::bad_input(format!("{wanted:?} is neither a version nor a range")))?;
    let parsed = |(index, text): (usize, &String)| Some((Version::parse(text.trim_start_matches('v')).ok()?, index));
    let mut known: Vec<_> = versions.iter().enumerate().filter_map(parsed).collect();
    known.sort();
    let found = known.iter().rfind(|(version, _)| ranges.iter().any(|range| range.matches(version)));
    found.map(|(_, index)| *index).ok_or_else(|| {
        let newest = known.iter().rev().take(5).map(|(_, index)| &versions[*index]).join(", ");
        Failure::bad_input(format!("no version matches {wanted}")).hint(format!("the newest are: {newest}"))
    })
}

/// Helm's syntax differs from Cargo's: spaces join conditions too, and a bare version is exact.
fn range(text: &str) -> Option<VersionReq> {
    if let Some((lowest, highest)) = text.split_once(" - ") {
        return range(&format!(">={lowest} <={highest}"));
    }
    let (mut conditions, mut operator) = (Vec::new(), String::new());
    for word in text.split([' ', ',']).filter(|word| !word.is_empty()) {
        let version = word.trim_start_matches(['<', '>', '=', '~', '^']);
        operator += &word[..word.len() - version.len()];
        let fixed: Vec<_> =
            version.trim_start_matches('v').split('.').take_while(|part| !matches!(*part, "x" | "X" | "*")).collect();
        if !version.is_empty() {
            let operator = std::mem::take(&mut operator);
            let operator = if operator.is_empty() { "=" } else { &operator };
            conditions.push(if fixed.is_empty() { ">=0".to_owned() } else { format!("{operator}{}", fixed.join(".")) });
        }
    }
    conditions.join(",").parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_mean_what_they_do_to_helm() {
        let versions = ["1.2.0", "v1.2.9", "1.10.0", "2.0.0", "3.0.0-rc.1", "latest"].map(String::from);
        for (wanted, chosen) in [
            ("*", "2.0.0"),
            ("1.2.9", "v1.2.9"),
            ("1.2", "v1.2.9"),
            ("~1.2.0", "v1.2.9"),
            ("1.x.x", "1.10.0"),
            ("^1", "1.10.0"),
            (">= 1.0 < 1.10", "v1.2.9"),
            ("1.0 - 1.5", "v1.2.9"),
            ("0.1 || 1.2.0", "1.2.0"),
            ("3.0.0-rc.1", "3.0.0-rc.1"),
        ] {
            assert_eq!(versions[choose(&versions, wanted).unwrap()], chosen, "{wanted}");
        }
        assert!(choose(&versions, "1.2.1").unwrap_err().hint.unwrap().contains("2.0.0, 1.10.0"));
    }
}
