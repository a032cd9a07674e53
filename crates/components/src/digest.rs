//! SHA-256, in lower-case hex.

use std::io::{self, Read};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, digest};

pub(crate) const BUFFER_SIZE: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Hasher(Context);

impl Hasher {
    pub(crate) fn new() -> Self {
        Self(Context::new(&SHA256))
    }

    pub(crate) fn of_file(path: &Path) -> io::Result<Self> {
        Self::of_stream(fs_err::File::open(path)?)
    }

    pub(crate) fn of_stream(mut file: impl Read) -> io::Result<Self> {
        let (mut hasher, mut buffer) = (Self::new(), vec![0; BUFFER_SIZE]);
        loop {
            match file.read(&mut buffer)? {
                0 => return Ok(hasher),
                length => hasher.update(&buffer[..length]),
            }
        }
    }

    pub(crate) fn update(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    pub(crate) fn finish(self) -> String {
        hex::encode(self.0.finish())
    }
}

pub fn of_bytes(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

pub fn of_file(path: &Path) -> io::Result<String> {
    Hasher::of_file(path).map(Hasher::finish)
}

pub(crate) fn is_valid(text: &str) -> bool {
    text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
