//! What a 64-bit little-endian ELF file asks of the dynamic loader.
//!
//! `ldd` cannot say: it answers for the host's libraries, and calls some programs static that need the loader.

use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use careen_core::{Context, Failure, Result};
use fs_err::File;
use fs_err::os::unix::fs::FileExt;

const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_INTERP: u32 = 3;
const DT_NULL: u64 = 0;
const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
const DT_RPATH: u64 = 15;
const DT_RUNPATH: u64 = 29;

/// Empty for a static program, and for a file that is not ELF.
#[derive(Debug, Default)]
pub(crate) struct Linkage {
    pub loader: Option<String>,
    pub libraries: Vec<String>,
    /// The position of the run path in the file, and its text.
    run_path: Option<(u64, String)>,
}

struct Segment {
    kind: u32,
    offset: u64,
    address: u64,
    size: u64,
}

impl Linkage {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        Self::read(&File::open(path)?).with_context(|| format!("could not read {} as a program", path.display()))
    }

    fn read(file: &File) -> io::Result<Self> {
        let mut linkage = Self::default();
        let mut magic = Vec::new();
        file.take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if magic != MAGIC {
            return Ok(linkage);
        }
        let segments = segments(file)?;
        let segment = |kind| segments.iter().find(|segment| segment.kind == kind);
        linkage.loader = segment(PT_INTERP).map(|loader| text_at(file, loader.offset)).transpose()?;

        let Some(dynamic) = segment(PT_DYNAMIC) else { return Ok(linkage) };
        let mut tags = Vec::new();
        for position in (dynamic.offset..dynamic.offset.saturating_add(dynamic.size)).step_by(16) {
            match u64_at(file, position)? {
                DT_NULL => break,
                tag => tags.push((tag, u64_at(file, position + 8)?)),
            }
        }
        let Some(&(_, strings)) = tags.iter().find(|(tag, _)| *tag == DT_STRTAB) else { return Ok(linkage) };
        let strings = segments
            .iter()
            .filter(|segment| segment.kind == PT_LOAD)
            .find_map(|segment| segment.position_of(strings))
            .ok_or_else(|| io::Error::other("its string table is in no segment"))?;
        for (tag, value) in tags {
            let position = strings.saturating_add(value);
            match tag {
                DT_NEEDED => linkage.libraries.push(text_at(file, position)?),
                DT_RPATH | DT_RUNPATH => linkage.run_path = Some((position, text_at(file, position)?)),
                _ => {}
            }
        }
        Ok(linkage)
    }
}

/// Overwrites a program's run path in place. A program that loads no libraries is left alone.
pub(crate) fn set_run_path(program: &Path, wanted: &str) -> Result<()> {
    let linkage = Linkage::of(program)?;
    match linkage.run_path {
        _ if linkage.libraries.is_empty() => Ok(()),
        Some((position, old)) if old.len() >= wanted.len() => {
            let mut padded = wanted.as_bytes().to_vec();
            padded.resize(old.len(), 0);
            Ok(fs_err::OpenOptions::new().write(true).open(program)?.write_all_at(&padded, position)?)
        }
        _ => Err(Failure::new(format!("{} has no room for the run path {wanted}", program.display()))),
    }
}

impl Segment {
    fn position_of(&self, address: u64) -> Option<u64> {
        address.checked_sub(self.address).filter(|within| *within < self.size)?.checked_add(self.offset)
    }
}

fn segments(file: &File) -> io::Result<Vec<Segment>> {
    let table = u64_at(file, 0x20)?;
    let entry_size = u64::from(u16::from_le_bytes(bytes_at(file, 0x36)?));
    let count = u64::from(u16::from_le_bytes(bytes_at(file, 0x38)?));
    (0..count)
        .map(|index| {
            let start = table.saturating_add(index * entry_size);
            Ok(Segment {
                kind: u32::from_le_bytes(bytes_at(file, start)?),
                offset: u64_at(file, start + 8)?,
                address: u64_at(file, start + 16)?,
                size: u64_at(file, start + 32)?,
            })
        })
        .collect()
}

fn bytes_at<const N: usize>(file: &File, position: u64) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    file.read_exact_at(&mut bytes, position)?;
    Ok(bytes)
}

fn u64_at(file: &File, position: u64) -> io::Result<u64> {
    bytes_at(file, position).map(u64::from_le_bytes)
}

fn text_at(mut file: &File, position: u64) -> io::Result<String> {
    file.seek(SeekFrom::Start(position))?;
    let text = BufReader::new(file).split(0).next().transpose()?.unwrap_or_default();
    String::from_utf8(text).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// One loaded segment at address 0x1000, a loader, one library and a run path.
    fn program(run_path: &str) -> Vec<u8> {
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let (dynamic, strings) = (64 + 3 * 56, 64 + 3 * 56 + 4 * 16);
        let mut bytes = MAGIC.to_vec();
        bytes.resize(0x20, 0);
        bytes.extend(words(&[64, 0, 56 << 48, 3]));
        for (kind, offset, size) in [(PT_LOAD, 0, 4096), (PT_DYNAMIC, dynamic, 64), (PT_INTERP, strings, 7)] {
            bytes.extend(words(&[kind.into(), 0, 0, 0, size, size, 0]));
            let at = bytes.len() - 48;
            bytes[at..at + 16].copy_from_slice(&words(&[offset, 0x1000 + offset]));
        }
        bytes.extend(words(&[DT_NEEDED, 7, DT_RPATH, 15, DT_STRTAB, 0x1000 + strings, DT_NULL, 0]));
        bytes.extend(format!("/ld.so\0libx.so\0{run_path}\0").bytes());
        bytes
    }

    #[test]
    fn a_run_path_is_replaced_without_a_trace_and_only_if_it_fits() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), program("/somewhere/long")).unwrap();
        assert!(set_run_path(file.path(), "/somewhere/longer").is_err());
        set_run_path(file.path(), "$ORIGIN").unwrap();
        assert_eq!(fs_err::read(file.path()).unwrap(), program("$ORIGIN\0\0\0\0\0\0\0\0"));
        let linkage = Linkage::of(file.path()).unwrap();
        assert_eq!((linkage.loader.unwrap(), linkage.libraries), ("/ld.so".into(), vec!["libx.so".into()]));
    }

    #[test]
    fn a_truncated_program_is_an_error() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs_err::write(file.path(), &program("")[..100]).unwrap();
        assert!(Linkage::of(file.path()).is_err());
    }
}
