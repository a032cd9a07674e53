//! Downloads that outlast their connection and their process. Each is a file named after the digest that it must
//! have, and whatever it holds is the start of that download.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use careen_core::files::Lock;
use careen_core::{Failure, Result};
use reqwest::header::{CONTENT_RANGE, HeaderMap, RANGE};
use reqwest::{RequestBuilder, Response, StatusCode};
use tokio::sync::Mutex;
use tracing::debug;

use super::error::Outcome;
use super::error::UpstreamError::{Fatal, Unreachable};
use super::http::{self, Attempts, Document};
use crate::blocking;
use crate::digest::Hasher;
use crate::progress::Progress;

const LARGEST_DOWNLOAD: u64 = 2 << 30;
/// For what an abandoned fetch has left.
const KEPT_FOR: Duration = Duration::from_hours(7 * 24);

#[derive(Clone)]
pub(super) struct Downloads(PathBuf);

pub(super) enum Transfer {
    /// The file has its digest.
    Complete,
    /// The server wants a login, or a new token. Asking again goes on from where this stopped.
    Challenged(Document),
}

impl Downloads {
    /// The caller must hold the cache's lock.
    pub(super) fn open(cache: &Path) -> Result<Self> {
        let folder = cache.join("downloads");
        fs_err::create_dir_all(&folder)?;
        Ok(Self(folder))
    }

    pub(super) fn path(&self, sha256: &str) -> PathBuf {
        self.0.join(sha256)
    }

    pub(super) fn length(&self, sha256: &str) -> u64 {
        self.path(sha256).metadata().map_or(0, |file| file.len())
    }

    /// Removes the downloads that have served their purpose, and old ones.
    pub(super) fn release(&self, used: &[&str]) -> Result<()> {
        for entry in fs_err::read_dir(&self.0)? {
            let entry = entry?;
            let is_old = entry.metadata()?.modified()?.elapsed().is_ok_and(|age| age > KEPT_FOR);
            if is_old || used.iter().any(|sha256| entry.file_name() == *sha256) {
                fs_err::remove_file(entry.path())?;
            }
        }
        Ok(())
    }

    /// `progress` goes up by the file's length once it is complete.
    pub(super) async fn fetch(
        &self,
        request: RequestBuilder,
        sha256: &str,
        progress: &mut Progress,
    ) -> Outcome<Transfer> {
        let path = self.path(sha256);
        let file = fs_err::OpenOptions::new().create(true).append(true).open(&path)?;
        // Images share their base layers, and are pulled at the same time.
        let _lock = Lock::acquire(&path, || ()).await?;
        let hasher = blocking(move || Ok(Hasher::of_file(&path)?)).await?;
        let length = file.metadata()?.len();
        debug!("the download {sha256} starts at byte {length}");
        let part = Part { length, longest: length, file, hasher, sha256 };
        // The digest came from the same host.
        let (attempts, before) = (Attempts::new(request)?.reached(), progress.done);
        let state = Mutex::new((part, progress));
        let attempt = || async {
            let (part, progress) = &mut *state.lock().await;
            progress.done = before;
            if part.check().is_ok() {
                progress.advance(part.length);
                return Ok(Transfer::Complete);
            }
            let outcome = part.extend(&attempts, progress).await;
            if part.length > part.longest {
                part.longest = part.length;
                attempts.note_gain();
            }
            outcome
        };
        attempts.run(attempt).await
    }
}

/// As much of a download as there is.
struct Part<'a> {
    file: fs_err::File,
    length: u64,
    /// Only what goes beyond this is a gain.
    longest: u64,
    hasher: Hasher,
    sha256: &'a str,
}

impl Part<'_> {
    async fn extend(&mut self, attempts: &Attempts, progress: &mut Progress) -> Outcome<Transfer> {
        let mut headers = HeaderMap::new();
        if self.length > 0 {
            headers.insert(RANGE, format!("bytes={}-", self.length).try_into().map_err(Failure::from)?);
        }
        let mut response = attempts.send(headers).await?;
        match response.status() {
            StatusCode::UNAUTHORIZED => {
                return attempts.read(response, http::LARGEST_DOCUMENT).await.map(Transfer::Challenged);
            }
            StatusCode::PARTIAL_CONTENT if first_byte(&response) == Some(self.length) => {}
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE => {
                self.clear()?;
                return Err(Unreachable(Failure::new("the server does not go on from where the download stopped")));
            }
            status => {
                http::check_status(status)?;
                self.clear()?;
            }
        }
        let is_resumed = self.length > 0;
        progress.total = progress.total.or(response.content_length().map(|rest| rest.saturating_add(self.length)));
        progress.advance(self.length);
        while let Some(chunk) = http::next_chunk(&mut response).await? {
            self.append(chunk.as_ref())?;
            progress.advance(chunk.as_ref().len() as u64);
        }
        let Err(mismatch) = self.check() else { return Ok(Transfer::Complete) };
        self.clear()?;
        // What was kept may be at fault, so only a download in one piece condemns the server.
        Err(if is_resumed { Unreachable(mismatch) } else { Fatal(mismatch) })
    }

    /// Unbuffered, so that a kill loses nothing that has arrived.
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.length += bytes.len() as u64;
        if self.length > LARGEST_DOWNLOAD {
            self.clear()?;
            return Err(Failure::new(format!("the download is larger than {} GiB", LARGEST_DOWNLOAD >> 30)));
        }
        self.hasher.update(bytes);
        Ok(self.file.write_all(bytes)?)
    }

    fn clear(&mut self) -> std::io::Result<()> {
        (self.length, self.hasher) = (0, Hasher::new());
        self.file.set_len(0)
    }

    fn check(&self) -> Result<()> {
        http::check_digest(&self.hasher.clone().finish(), self.sha256)
    }
}

fn first_byte(response: &Response) -> Option<u64> {
    response.headers().get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?.split('-').next()?.parse().ok()
}
