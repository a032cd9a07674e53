//! Where logs outlive their cluster.

use std::path::{Component, Path, PathBuf};

use careen_components::blocking;
use careen_core::files::write_atomically;
use careen_core::{Failure, Result};
use futures::future::BoxFuture;

pub trait LogStore: Send + Sync {
    /// `key` is a relative path with `/`. Gives the stored file's location, for people.
    fn put<'a>(&'a self, key: &'a str, content: Vec<u8>) -> BoxFuture<'a, Result<String>>;
}

/// A folder, such as a mounted volume.
pub struct FolderStore(pub PathBuf);

impl LogStore for FolderStore {
    fn put<'a>(&'a self, key: &'a str, content: Vec<u8>) -> BoxFuture<'a, Result<String>> {
        Box::pin(async move {
            if key.is_empty() || !Path::new(key).components().all(|part| matches!(part, Component::Normal(_))) {
                return Err(Failure::bad_input(format!("{key:?} is not a path inside {}", self.0.display())));
            }
            let path = self.0.join(key);
            blocking(move || write_atomically(&path, content, 0o644).map(|()| path.display().to_string())).await
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_file_is_replaced_and_never_lands_outside_the_folder() {
        let folder = tempfile::tempdir().unwrap();
        let store = FolderStore(folder.path().join("logs"));
        store.put("a/b.log", b"old".into()).await.unwrap();
        assert_eq!(fs_err::read(store.put("a/b.log", b"new".into()).await.unwrap()).unwrap(), b"new");
        for key in ["", "../b", "a/../../b", folder.path().join("b").to_str().unwrap()] {
            assert!(store.put(key, Vec::new()).await.is_err(), "{key}");
        }
    }
}
