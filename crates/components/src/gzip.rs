//! Reads files that may be compressed.

use std::io::{self, BufRead, BufReader, Read};

use flate2::bufread::MultiGzDecoder;

use crate::digest::BUFFER_SIZE;

pub(crate) const MAGIC: &[u8] = &[0x1f, 0x8b];

/// The content of `input`, decompressed if it is gzip.
pub(crate) fn decoded<'a>(input: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut input = BufReader::with_capacity(BUFFER_SIZE, input);
    Ok(if input.fill_buf()?.starts_with(MAGIC) { Box::new(MultiGzDecoder::new(input)) } else { Box::new(input) })
}
