mod fake_upstream;
mod machine;
mod server;

use std::collections::BTreeMap;
use std::io::{Read, Write};

use careen_core::Failure;

pub(crate) use self::fake_upstream::{EXPIRED, FakeUpstream};
pub(crate) use self::machine::{Machine, VERSION};
pub(crate) use self::server::{Reply, Request, Server, tunnelling_proxy};

pub(crate) const ARCH: &str = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };

pub(crate) fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()))
}

/// An archive of executable files. Names go in unchecked, so they may be hostile.
pub(crate) fn tar_of<N: AsRef<str>, C: AsRef<[u8]>>(files: impl IntoIterator<Item = (N, C)>) -> Vec<u8> {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let (name, content) = (name.as_ref().as_bytes(), content.as_ref());
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name);
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_cksum();
        archive.append(&header, content).unwrap();
    }
    archive.into_inner().unwrap()
}

pub(crate) fn files_of(archive: &[u8]) -> BTreeMap<String, Vec<u8>> {
    let mut files = BTreeMap::new();
    for entry in tar::Archive::new(archive).entries().unwrap() {
        let mut entry = entry.unwrap();
        let name = entry.path().unwrap().display().to_string();
        entry.read_to_end(files.entry(name).or_default()).unwrap();
    }
    files
}

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Every refusal must give its cause and say what to do.
#[track_caller]
pub(crate) fn assert_refused<T: std::fmt::Debug>(result: Result<T, Failure>, cause: &str) -> Failure {
    let failure = result.unwrap_err();
    assert!(failure.to_string().contains(cause), "expected {cause:?} in: {failure}");
    assert!(failure.hint.is_some(), "no hint for: {failure}");
    failure
}
