//! A release that Helm installed. To its chart, the add-on's first revision is the next upgrade.

use careen_core::{Context, Result};

use super::Helm;
use crate::api::{METADATA_ONLY, unless};
use crate::object::{Fields, escaped};
use crate::render::{Target, normalize};

impl Helm {
    /// Helm's last revision, if the chart's objects in the cluster are still that release's.
    pub(crate) async fn revision_in_helm(&self, target: &Target<'_>) -> Result<Option<u32>> {
        let Some(api) = target.api.filter(|_| target.past.record().is_none()) else { return Ok(None) };
        let (name, secrets) = (self.release_name(target), format!("/api/v1/namespaces/{}/secrets", target.namespace));
        let selection = format!("{secrets}?labelSelector={}", escaped(&format!("owner=helm,name={name}")));
        let listed =
            unless(403, api.read(&selection, METADATA_ONLY).await).context("could not ask for Helm's releases")?;
        let last = listed.as_ref().map(|listed| {
            let labels = listed["items"].items().iter().map(|secret| &secret["metadata"]["labels"]);
            labels
                .filter_map(|it| Some((it["version"].text().parse::<u32>().ok()?, it["status"] == "uninstalled")))
                .max()
        });
        let revision = match last {
            Some(None | Some((_, true))) => return Ok(None),
            known => known.flatten().map(|(revision, _)| revision),
        };
        // A chart that cannot be rendered as a first install leaves only Helm's records to go by.
        let Ok(draft) = self.render(target).await else { return Ok(revision) };
        for address in
            draft.iter().filter_map(|it| normalize::locate(&it.manifest.value, target.catalog, target.namespace).ok())
        {
            let live = api.get_if_allowed(&address).await?.unwrap_or_default();
            let owner = ["name", "namespace"].map(|part| live.annotation(&format!("meta.helm.sh/release-{part}")));
            if owner == [name, target.namespace] {
                if revision.is_none() && self.text.contains("Release.Revision") {
                    target.lookups.ask(Some(api), &secrets).await;
                    target.lookups.require_answers().context("could not read the revision of Helm's release")?;
                }
                return Ok(revision.or(Some(1)));
            }
        }
        Ok(None)
    }
}
