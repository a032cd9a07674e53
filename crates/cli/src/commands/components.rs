use careen_components::{Cache, ComponentSet, Settings};
use careen_core::{Reporter, Result};
use indicatif::HumanBytes;

use crate::args::Components;
use crate::output;

pub(super) async fn run(command: Components, reporter: &Reporter) -> Result<()> {
    let cache = Cache::new(Settings::from_env()?);
    match command {
        Components::Fetch { version, output } => {
            let set = cache.ensure(&version.kubernetes_version.unwrap_or_default(), reporter).await?;
            cache.verify(&set, reporter).await?;
            output::data(&output, &set, || table(std::slice::from_ref(&set)))
        }
        Components::List(output) => {
            let sets = cache.list()?;
            output::data(&output, &sets, || table(&sets))
        }
        Components::Bundle { version, output } => {
            let set = cache.ensure(&version.kubernetes_version.unwrap_or_default(), reporter).await?;
            cache.bundle(&set, &output, reporter).await
        }
    }
}

fn table(sets: &[ComponentSet]) -> String {
    let row = |set: &ComponentSet| {
        let source = format!("{}{}", set.source, if set.from_bundle { ", by bundle" } else { "" });
        [
            set.kubernetes.to_string(),
            set.arch.clone(),
            source,
            HumanBytes(set.size()).to_string(),
            set.root.display().to_string(),
        ]
    };
    output::table(["KUBERNETES", "ARCH", "SOURCE", "SIZE", "FOLDER"], sets.iter().map(row))
}
