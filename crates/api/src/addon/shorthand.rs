//! Parts of an add-on in one word each, as flags take them.

use std::path::Path;
use std::str::FromStr;

use super::validate::is_commit;
use super::{Git, HelmRepository, ObjectName, Source};
use crate::check::names;

const GIT_HOSTS: [&str; 3] = ["github.com/", "gitlab.com/", "bitbucket.org/"];

impl FromStr for ObjectName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (namespace, name) = text.split_once('/').ok_or_else(|| format!("{text:?} is not NAMESPACE/NAME"))?;
        names::dns_label(namespace, 63).and_then(|()| names::dns_name(name))?;
        Ok(Self { namespace: namespace.into(), name: name.into() })
    }
}

impl FromStr for Source {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut source = Self::default();
        if let Some(name) = text.strip_prefix("configmap:") {
            source.config_map = Some(name.parse()?);
        } else if let Some(name) = text.strip_prefix("secret:") {
            source.secret = Some(name.parse()?);
        } else if let Some(chart) = text.strip_prefix("helm+") {
            let (url, chart) = chart.rsplit_once('/').ok_or("write a chart as helm+URL/CHART[@VERSION]")?;
            let (chart, version) = split_off(chart, "@");
            let (url, chart, version) = (url.into(), chart.into(), version.map(Into::into));
            source.helm_repository = Some(HelmRepository { url, chart, version });
        } else if text.starts_with("oci://") || text.starts_with("oci+http://") {
            source.oci = Some(text.into());
        } else if is_git(text) {
            return Ok(Self::in_git(text));
        } else if text.contains("://") {
            source.url = Some(text.into());
        } else {
            source.path = Some(text.into());
        }
        Ok(source)
    }
}

impl Source {
    /// kustomize's form: `REPOSITORY[//FOLDER][?ref=REF]`.
    pub(super) fn in_git(text: &str) -> Self {
        let text = text.strip_prefix("git+").or(text.strip_prefix("git::")).unwrap_or(text);
        let (text, query) = split_off(text, "?");
        let mut parameters = query.into_iter().flat_map(|query| query.split('&'));
        let wanted = parameters.find_map(|pair| pair.strip_prefix("ref=").or(pair.strip_prefix("version=")));
        let (scheme, rest) = match text.find("://") {
            Some(at) => text.split_at(at + 3),
            None if is_on_known_host(text) => ("https://", text),
            None => ("", text),
        };
        let end = rest.find("//").or(rest.find(".git/").map(|at| at + ".git".len()));
        let end =
            end.or_else(|| rest.match_indices('/').nth(2).filter(|_| is_on_known_host(rest)).map(|found| found.0));
        let (repository, folder) = rest.split_at(end.unwrap_or(rest.len()));
        let git = Git {
            url: format!("{scheme}{repository}"),
            reference: wanted.filter(|wanted| !is_commit(wanted)).map(Into::into),
            commit: wanted.filter(|wanted| is_commit(wanted)).map(Into::into),
        };
        let sub_path = Some(folder.trim_matches('/')).filter(|folder| !folder.is_empty()).map(Into::into);
        Self { git: Some(git), sub_path, ..Self::default() }
    }
}

fn split_off<'a>(text: &'a str, mark: &str) -> (&'a str, Option<&'a str>) {
    text.split_once(mark).map_or((text, None), |(before, after)| (before, Some(after)))
}

fn is_on_known_host(text: &str) -> bool {
    GIT_HOSTS.iter().any(|host| text.starts_with(host))
}

fn is_git(text: &str) -> bool {
    let address = split_off(text, "?").0;
    ["git+", "git::", "git@", "git://", "ssh://"].iter().any(|prefix| text.starts_with(prefix))
        || (is_on_known_host(text) && !Path::new(text).exists())
        || (text.contains("://") && (address.ends_with(".git") || address.contains(".git/")))
}
