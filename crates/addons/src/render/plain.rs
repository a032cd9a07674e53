//! A manifest, or the manifests below a folder.

use careen_api::Problem;
use careen_api::addon::{is_manifest_name, read_manifests};
use careen_runtime::Result;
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
    let (mut rendered, mut problems) = (Vec::new(), Vec::<Problem>::new());
    for (path, content) in tree::read_all(&files.root, |name| name.starts_with('.'), is_manifest_name)? {
        match read_manifests(&files.name_of(&path), content) {
            Ok(manifests) => rendered.extend(manifests.into_iter().map(Rendered::from)),
            Err(found) => problems.extend(found.iter().cloned()),
        }
    }
    if problems.is_empty() { Ok(rendered) } else { Err(bad_input(problems)) }
}
