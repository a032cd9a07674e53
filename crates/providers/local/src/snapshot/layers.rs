//! Tells the layers of images from those of containers, by reading containerd's database of them.
//!
//! They look alike on the disk, and a stopped or paused containerd cannot be asked. The database is a bbolt file: a
//! B-tree of pages, in which a value can be another tree.

const MAGIC: u64 = 0xED0C_DAED;
const PAGE_HEADER: usize = 16;
const ELEMENT: usize = 16;
const BUCKET_HEADER: usize = 16;
const BRANCH: u64 = 1;
const LEAF: u64 = 2;
const DEEPEST: u8 = 8;
/// containerd's `snapshots.KindCommitted`.
const COMMITTED: u8 = 3;

type Entries<'a> = Vec<(&'a [u8], &'a [u8])>;

/// The numbers of the layers that can no longer change, or nothing if the file is not as expected.
pub(super) fn committed(file: &[u8]) -> Option<Vec<u64>> {
    let database = Database { file, page_size: offset(file, PAGE_HEADER + 8, 4)? };
    // The first two pages each describe a version of the tree, and the one with the later transaction holds.
    let versions = [0, 1].into_iter().filter_map(|page| database.page(page)?.get(PAGE_HEADER..));
    let latest = versions.filter(|meta| number(meta, 0, 4) == Some(MAGIC)).max_by_key(|meta| number(meta, 48, 8))?;
    let top = database.bucket(latest.get(16..)?)?;
    let layers = database.bucket(find(&database.bucket(find(&top, "v1")?)?, "snapshots")?)?;
    let id_if_committed = |(_, layer): (_, &[u8])| {
        let fields = database.bucket(layer)?;
        let id = find(&fields, "id")?.iter().rev().fold(0, |id, byte| id << 7 | u64::from(byte & 0x7f));
        (find(&fields, "kind")? == [COMMITTED]).then_some(id)
    };
    Some(layers.into_iter().filter_map(id_if_committed).collect())
}

struct Database<'a> {
    file: &'a [u8],
    page_size: usize,
}

impl<'a> Database<'a> {
    fn page(&self, id: usize) -> Option<&'a [u8]> {
        self.file.get(id.checked_mul(self.page_size)?..)
    }

    /// A small bucket has its one page right after its header.
    fn bucket(&self, value: &'a [u8]) -> Option<Entries<'a>> {
        match offset(value, 0, 8)? {
            0 => self.entries(value.get(BUCKET_HEADER..)?, 0),
            root => self.entries(self.page(root)?, 0),
        }
    }

    fn entries(&self, page: &'a [u8], depth: u8) -> Option<Entries<'a>> {
        let mut entries = Vec::new();
        for index in 0..offset(page, 10, 2)? {
            let element = page.get(PAGE_HEADER + index * ELEMENT..)?;
            match number(page, 8, 2)? {
                BRANCH if depth < DEEPEST => {
                    entries.extend(self.entries(self.page(offset(element, 8, 8)?)?, depth + 1)?);
                }
                LEAF => {
                    let (key, rest) =
                        element.get(offset(element, 4, 4)?..)?.split_at_checked(offset(element, 8, 4)?)?;
                    entries.push((key, rest.get(..offset(element, 12, 4)?)?));
                }
                _ => return None,
            }
        }
        Some(entries)
    }
}

fn find<'a>(entries: &Entries<'a>, name: &str) -> Option<&'a [u8]> {
    entries.iter().find(|(key, _)| *key == name.as_bytes()).map(|(_, value)| *value)
}

fn number(bytes: &[u8], start: usize, length: usize) -> Option<u64> {
    Some(bytes.get(start..start + length)?.iter().rev().fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

fn offset(bytes: &[u8], start: usize, length: usize) -> Option<usize> {
    number(bytes, start, length)?.try_into().ok()
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// From a node with the system's images, busybox, and the containers of two boots.
    fn database() -> Vec<u8> {
        let mut file = Vec::new();
        flate2::read::GzDecoder::new(&include_bytes!("metadata.db.gz")[..]).read_to_end(&mut file).unwrap();
        file
    }

    #[test]
    fn only_the_layers_of_images_are_committed() {
        let mut layers = committed(&database()).unwrap();
        layers.sort_unstable();
        assert_eq!(layers, [1, 2, 3, 4, 5, 6, 7, 20]);
    }

    #[test]
    fn a_damaged_file_is_no_cause_for_panic() {
        let whole = database();
        assert_eq!(committed(&[]), None);
        assert_eq!(committed(&whole[..8192]), None);
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let mut file = whole.clone();
            (0..50).for_each(|_| file[random.usize(..whole.len())] = random.u8(..));
            committed(&file);
        }
    }
}
