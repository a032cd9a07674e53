//! A manifest, or the manifests below a folder.

use careen_api::addon::{is_manifest_name, read_manifest_files};
use careen_core::Result;
use futures::FutureExt;
use futures::future::BoxFuture;

use super::{Rendered, Renderer, Target};
use crate::fetch::{Files, tree};
use crate::{bad_input, blocking};

pub(super) struct Plain(pub Files);

impl Renderer for Plain {
    fn render<'a>(&'a self, _: &'a Target<'a>) -> BoxFuture<'a, Result<Vec<Rendered>>> {
        let files = self.0.clone();
        blocking(move || read(&files)).boxed()
    }
}

fn read(files: &Files) -> Result<Vec<Rendered>> {
    let found = tree::read_all(&files.root, |name| name.starts_with('.'), is_manifest_name)?;
    let named = found.into_iter().map(|(path, content)| (files.name_of(&path), content));
    Ok(read_manifest_files(named).map_err(bad_input)?.into_iter().map(Rendered::from).collect())
}
