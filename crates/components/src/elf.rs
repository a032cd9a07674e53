//! What a 64-bit little-endian ELF file asks of the dynamic loader.
//!
//! `ldd` cannot say: it answers for the host's libraries, and calls some programs static that need the loader.

use std::io::{BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use careen_core::{Context, Failure, Result};
use elf::abi::{DT_NEEDED, DT_NULL, DT_RPATH, DT_RUNPATH, DT_STRTAB, EI_NIDENT, PT_DYNAMIC, PT_INTERP, PT_LOAD};
use elf::dynamic::DynamicTable;
use elf::endian::LittleEndian;
use elf::file::{Class, FileHeader, parse_ident};
use elf::segment::{ProgramHeader, SegmentTable};
use fs_err::File;
use fs_err::os::unix::fs::FileExt;

const MAGIC: &[u8] = b"\x7fELF\x02\x01";
const HEADER_SIZE: u64 = 64;

/// Empty for a static program, and for a file that is not ELF.
#[derive(Debug, Default)]
pub(crate) struct Linkage {
    pub loader: Option<String>,
    pub libraries: Vec<String>,
    /// The position of the run path in the file, and its text.
    run_path: Option<(u64, String)>,
}

impl Linkage {
    pub(crate) fn of(path: &Path) -> Result<Self> {
        Self::read(&File::open(path)?).with_context(|| format!("could not read {} as a program", path.display()))
    }

    /// By segments alone, as the loader does: conda's Go programs name a section table that they do not have.
    fn read(file: &File) -> Result<Self> {
        let (mut linkage, mut head) = (Self::default(), Vec::new());
        file.take(HEADER_SIZE).read_to_end(&mut head)?;
        let Some((ident, rest)) = head.split_at_checked(EI_NIDENT).filter(|_| head.starts_with(MAGIC)) else {
            return Ok(linkage);
        };
        let header = FileHeader::<LittleEndian>::parse_tail(parse_ident(ident)?, rest)?;
        let table = bytes_at(file, header.e_phoff, u64::from(header.e_phentsize) * u64::from(header.e_phnum))?;
        let segments = Vec::from_iter(SegmentTable::new(LittleEndian, Class::ELF64, &table));
        let segment = |kind| segments.iter().find(|segment| segment.p_type == kind);
        linkage.loader = segment(PT_INTERP).map(|loader| text_at(file, loader.p_offset)).transpose()?;

        let Some(dynamic) = segment(PT_DYNAMIC) else { return Ok(linkage) };
        let table = bytes_at(file, dynamic.p_offset, dynamic.p_filesz)?;
        let tags = DynamicTable::new(LittleEndian, Class::ELF64, &table).into_iter();
        let tags = Vec::from_iter(tags.take_while(|tag| tag.d_tag != DT_NULL));
        let Some(strings) = tags.iter().find(|tag| tag.d_tag == DT_STRTAB) else { return Ok(linkage) };
        let strings = position_of(strings.d_ptr(), &segments).context("its string table is in no segment")?;
        for tag in tags {
            let position = strings.saturating_add(tag.d_val());
            match tag.d_tag {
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

/// Where the file has what is loaded at `address`.
fn position_of(address: u64, segments: &[ProgramHeader]) -> Option<u64> {
    segments.iter().filter(|segment| segment.p_type == PT_LOAD).find_map(|segment| {
        address.checked_sub(segment.p_vaddr).filter(|within| *within < segment.p_filesz)?.checked_add(segment.p_offset)
    })
}

fn bytes_at(mut file: &File, position: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(position))?;
    (file.take(length).read_to_end(&mut bytes)? as u64 == length).then_some(bytes).context("it is cut short")
}

fn text_at(mut file: &File, position: u64) -> Result<String> {
    file.seek(SeekFrom::Start(position))?;
    let text = BufReader::new(file).split(0).next().transpose()?.unwrap_or_default();
    Ok(String::from_utf8(text)?)
}

#[cfg(test)]
mod tests {
    use elf::abi::EV_CURRENT;

    use super::*;

    /// One loaded segment at address 0x1000, a loader, one library and a run path. Its section table is missing.
    fn program(run_path: &str) -> Vec<u8> {
        let words = |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
        let (dynamic, strings) = (64 + 3 * 56, 64 + 3 * 56 + 4 * 16);
        let mut bytes = [MAGIC, &[EV_CURRENT]].concat();
        bytes.resize(0x20, 0);
        bytes.extend(words(&[64, 1 << 30, 56 << 48, 3 | 64 << 16 | 9 << 32]));
        for (kind, offset, size) in [(PT_LOAD, 0, 4096), (PT_DYNAMIC, dynamic, 64), (PT_INTERP, strings, 7)] {
            bytes.extend(words(&[kind.into(), 0, 0, 0, size, size, 0]));
            let at = bytes.len() - 48;
            bytes[at..at + 16].copy_from_slice(&words(&[offset, 0x1000 + offset]));
        }
        let tags = [(DT_NEEDED, 7), (DT_RPATH, 15), (DT_STRTAB, 0x1000 + strings), (DT_NULL, 0)];
        bytes.extend(tags.into_iter().flat_map(|(tag, value)| words(&[tag as u64, value])));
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
