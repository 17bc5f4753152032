//! What the runtime reads for itself from a cubin, a fatbin or PTX.

use std::collections::HashMap;

const ELF_MAGIC: &[u8] = b"\x7fELF";

const FATBIN_MAGIC: [u8; 4] = 0xBA55_ED50_u32.to_le_bytes();

/// Where an ELF64 header keeps a table's offset, the size of its entries, and their count.
type Table = [usize; 3];
const SEGMENTS: Table = [32, 54, 56];
const SECTIONS: Table = [40, 58, 60];
const NAMES_SECTION: usize = 62;

/// A cubin describes each kernel in a section of this prefix, as records of a format, an attribute and
/// two bytes: a value, or for this format the length of what follows.
const INFO_PREFIX: &[u8] = b".nv.info.";
const SIZED_FORMAT: u8 = 4;
/// `EIATTR_KPARAM_INFO`, of which there is one for each parameter.
const PARAMETER_ATTRIBUTE: u8 = 0x17;

pub fn is_cubin(image: &[u8]) -> bool {
    image.starts_with(ELF_MAGIC)
}

/// Whether a cubin's header tables, which come after all its sections, are there in full.
pub fn is_whole(cubin: &[u8]) -> bool {
    table(cubin, SEGMENTS).and(table(cubin, SECTIONS)).is_some()
}

/// A fatbin's header has its own size at byte 6, and that of all the rest at byte 8.
pub fn is_whole_fatbin(image: &[u8]) -> bool {
    let len = || number::<2>(image, 6)?.checked_add(number::<8>(image, 8)?);
    image.starts_with(&FATBIN_MAGIC) && len().is_some_and(|len| len <= image.len())
}

/// How many parameters each kernel has, as far as the image tells. The cubin's records are not
/// documented, so a count is a hint, good only for confirming a declaration.
pub fn parameter_counts(image: &[u8]) -> HashMap<String, usize> {
    if is_cubin(image) {
        counts_in_cubin(image).unwrap_or_default()
    } else if image.starts_with(&FATBIN_MAGIC) {
        HashMap::new()
    } else {
        counts_in_ptx(&String::from_utf8_lossy(image))
    }
}

fn counts_in_ptx(ptx: &str) -> HashMap<String, usize> {
    let count = |entry: &str| {
        let (name, parameters) = entry.split_once(')')?.0.split_once('(')?;
        Some((name.trim().to_owned(), parameters.matches(".param").count()))
    };
    ptx.split(".entry").skip(1).filter_map(count).collect()
}

fn counts_in_cubin(cubin: &[u8]) -> Option<HashMap<String, usize>> {
    let sections = table(cubin, SECTIONS)?;
    // A section's header has its name at byte 0, its offset at 24 and its size at 32.
    let contents = |header: &[u8]| cubin.get(number::<8>(header, 24)?..)?.get(..number::<8>(header, 32)?);
    let names = contents(sections.clone().nth(number::<2>(cubin, NAMES_SECTION)?)?)?;
    let count = |header: &[u8]| {
        let kernel = names.get(number::<4>(header, 0)?..)?.strip_prefix(INFO_PREFIX)?;
        let (mut records, mut count) = (contents(header)?, 0);
        while let [format, attribute, ..] = *records {
            count += usize::from(attribute == PARAMETER_ATTRIBUTE);
            records = records.get(4 + if format == SIZED_FORMAT { number::<2>(records, 2)? } else { 0 }..)?;
        }
        Some((crate::driver::text_in(kernel), count))
    };
    Some(sections.filter_map(count).collect())
}

fn table(cubin: &[u8], [offset, entry_size, count]: Table) -> Option<std::slice::Chunks<'_, u8>> {
    let entry_size = number::<2>(cubin, entry_size)?;
    let bytes = cubin.get(number::<8>(cubin, offset)?..)?.get(..entry_size * number::<2>(cubin, count)?)?;
    Some(bytes.chunks(entry_size.max(1)))
}

/// A little-endian number of `N` bytes.
fn number<const N: usize>(bytes: &[u8], at: usize) -> Option<usize> {
    let mut word = [0; 8];
    word[..N].copy_from_slice(bytes.get(at..)?.get(..N)?);
    u64::from_le_bytes(word).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[ignore = "needs NVRTC"]
    fn real_cubins_and_ptx_give_their_counts_and_every_truncation_is_noticed() {
        let source =
            concat!(include_str!("../../kernels/tests.cu"), "extern \"C\" __global__ void none() {}");
        for capability in [(7, 5), (9, 0), (12, 0), (99, 0)] {
            let image = crate::nvrtc::compile(source, &[], capability).unwrap();
            let counts = parameter_counts(&image);
            assert_eq!(
                ["test_mix", "test_fill", "test_reverse", "none"].map(|name| counts[name]),
                [4, 1, 3, 0]
            );
            if is_cubin(&image) {
                assert!(is_whole(&image) && (0..image.len()).all(|len| !is_whole(&image[..len])));
            }
        }
    }
}
