//! Plans from an index give what plans from memory give, and read less.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use proptest::prelude::*;
use wavelith_core::coding::CodecPlan;
use wavelith_core::output::Declared;
use wavelith_core::stored::Stored;
use wavelith_core::{Backend, DecodeOptions, DecodedImage, ErrorKind, Region, Result, ensure, image};
use wavelith_j2k::Index;

use crate::{cases, decode, fixtures};

/// The images that list their tile-parts and packets.
const LISTED: [&str; 3] = ["mq-tiles.j2k", "precincts.j2k", "tiles.j2k"];

static IMAGES: LazyLock<Vec<(String, Vec<u8>)>> = LazyLock::new(|| {
    let read =
        |name: &&str| (name.to_string(), std::fs::read(fixtures().join("j2k-listed").join(name)).unwrap());
    crate::IMAGES.iter().cloned().chain(LISTED[1..].iter().map(read)).collect()
});

fn image(name: &str) -> &'static [u8] {
    &IMAGES.iter().find(|image| image.0 == name).expect(name).1
}

/// Counts the bytes that are read, and fails once they pass a limit.
struct Counted<'a> {
    bytes: &'a [u8],
    read: AtomicUsize,
    limit: usize,
}

impl<'a> Counted<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, read: 0.into(), limit: usize::MAX }
    }

    fn take(&self) -> usize {
        self.read.swap(0, Ordering::Relaxed)
    }
}

impl Stored for Counted<'_> {
    fn byte_len(&self) -> usize {
        self.bytes.len()
    }

    fn read_at(&self, offset: usize, out: &mut [u8]) -> Result<()> {
        ensure!(self.read.fetch_add(out.len(), Ordering::Relaxed) < self.limit, Io, "the disk is gone");
        self.bytes.read_at(offset, out)
    }
}

type Verdict = Result<(Vec<u8>, Vec<String>)>;

fn verdict(image: Result<DecodedImage>) -> Verdict {
    image.map(|image| (image.as_bytes().to_vec(), image.warnings().to_vec()))
}

fn through(index: &Index, file: &Counted, options: &DecodeOptions) -> Verdict {
    let plan = index.plan(file, options, Declared::default())?;
    verdict(image::filled(plan.output().layout().clone(), Backend::Cpu, |out| plan.decode(out)))
}

fn afresh(bytes: &[u8], options: &DecodeOptions) -> Verdict {
    let file = Counted::new(bytes);
    through(&Index::new(&file)?, &file, options)
}

/// A region of an image, from four fractions of 256.
fn region(bytes: &[u8], fractions: [u8; 4]) -> Region {
    let info = wavelith_j2k::info(bytes, Declared::default()).unwrap();
    let part = |len: u32, index: usize| len * u32::from(fractions[index]) / 256;
    let (x, y) = (part(info.width, 0), part(info.height, 1));
    Region::new(x, y, 1 + part(info.width - x, 2), 1 + part(info.height - y, 3))
}

#[test]
fn one_index_serves_any_requests() {
    for (name, bytes) in &*IMAGES {
        let file = Counted::new(bytes);
        let index = Index::new(&file).unwrap();
        for step in 0..24u8 {
            let fractions =
                [37u8, 91, 53, 113].map(|factor| factor.wrapping_mul(step).wrapping_sub(factor / 50));
            let options = DecodeOptions::new().with_reduce(step % 4).with_raw(step % 3 == 0);
            let options = if step < 4 { options } else { options.with_region(region(bytes, fractions)) };
            assert!(
                through(&index, &file, &options) == verdict(decode(bytes, &options)),
                "{name}: {options:?}"
            );
        }
    }
}

#[test]
fn a_cut_or_zeroed_file_gets_the_same_verdict() {
    for (name, bytes) in &*IMAGES {
        for len in (16..bytes.len()).rev().step_by(bytes.len() / 13).chain(bytes.len() - 4..bytes.len()) {
            let zeroed = [&bytes[..len], &vec![0; bytes.len() - len]].concat();
            for (damaged, lenient) in
                [(&bytes[..len], false), (&bytes[..len], true), (&zeroed, false), (&zeroed, true)]
            {
                let options = DecodeOptions::new().with_lenient(lenient).with_max_bytes(1 << 18);
                assert!(afresh(damaged, &options) == verdict(decode(damaged, &options)), "{name} from {len}");
            }
        }
    }
}

#[test]
fn wrong_lists_of_lengths_change_nothing() {
    let options = DecodeOptions::new();
    for name in LISTED {
        let (bytes, want) = (image(name), verdict(decode(image(name), &options)));
        let lists = (0..bytes.len() - 4).filter(|&at| matches!(bytes[at..at + 3], [0xFF, 0x55 | 0x58, 0..4]));
        let mut changes = 0;
        for start in lists.take(3) {
            let len = usize::from(u16::from_be_bytes([bytes[start + 2], bytes[start + 3]]));
            for at in (start + 4..start + 1 + len).take(24) {
                // The second change keeps the sum of the lengths.
                let mut flipped = bytes.to_vec();
                flipped[at] ^= 1;
                let mut swapped = bytes.to_vec();
                swapped.swap(at, at + 1);
                assert!(
                    afresh(&flipped, &options) == want && afresh(&swapped, &options) == want,
                    "{name} at {at}"
                );
                changes += 1;
            }
        }
        assert!(changes > 20, "{name}");
    }
}

#[test]
fn a_window_reads_its_share_and_less_the_second_time() {
    for name in &LISTED[1..] {
        let file = Counted::new(image(name));
        let index = Index::new(&file).unwrap();
        file.take();
        let options = DecodeOptions::new().with_region(Region::new(140, 140, 8, 8));
        let [first, second] =
            [(); 2].map(|()| through(&index, &file, &options).map(|_| file.take()).unwrap());
        assert!(second < first && second < file.bytes.len() / 4, "{name}: {first}, then {second}");
    }
}

#[test]
fn listed_lengths_lead_past_damage_elsewhere() {
    let options = DecodeOptions::new().with_region(Region::new(200, 200, 56, 56));
    for name in &LISTED[1..] {
        let mut bytes = image(name).to_vec();
        let third = bytes.len() / 3;
        bytes[third - 3000..third].fill(0xFE);
        assert!(decode(&bytes, &DecodeOptions::new()).is_err(), "{name}");
        assert!(afresh(&bytes, &options) == verdict(decode(image(name), &options)), "{name}");
    }
}

#[test]
fn a_failed_read_is_an_error_and_is_not_remembered() {
    let options = DecodeOptions::new().with_lenient(true);
    for name in ["ht-tiles.j2c", "mq-lrcp.j2k", LISTED[1], LISTED[2]] {
        let bytes = image(name);
        for limit in (0..bytes.len() / 2).step_by(bytes.len() / 20) {
            let index = Index::new(&bytes).unwrap();
            let failing = Counted { limit, ..Counted::new(bytes) };
            match through(&index, &failing, &options) {
                Err(error) => assert_eq!(error.kind(), ErrorKind::Io, "{name}: {error}"),
                whole => assert!(limit > 0 && whole == verdict(decode(bytes, &options))),
            }
            assert!(
                through(&index, &Counted::new(bytes), &options) == verdict(decode(bytes, &options)),
                "{name}"
            );
        }
    }
}

proptest! {
    #![proptest_config(cases(3000))]

    #[test]
    fn a_mutated_file_gets_the_same_verdict(
        index in 0..IMAGES.len(),
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<bool>(), any::<u8>()), 1..3),
        fractions: Option<[u8; 4]>,
        lenient: bool,
        reduce in 0..2u8,
    ) {
        let (name, sound) = &IMAGES[index];
        let mut bytes = sound.clone();
        for (place, in_header, value) in changes {
            let at = place.index(if in_header { 128 } else { bytes.len() });
            bytes[at] = value;
        }
        let mut options = DecodeOptions::new().with_lenient(lenient).with_reduce(reduce).with_max_bytes(1 << 18);
        options.region = fractions.map(|fractions| region(sound, fractions));
        let (got, want) = (afresh(&bytes, &options), verdict(decode(&bytes, &options)));
        // Lists lead past damage that stops a walk.
        let is_listed = sound.windows(3).any(|bytes| matches!(bytes, [0xFF, 0x55 | 0x58, 0..4]));
        if is_listed && got != want {
            prop_assert!(want.map_or(true, |(_, warnings)| !warnings.is_empty()) || got == verdict(decode(sound, &options)));
        } else {
            prop_assert!(got == want, "{name}: {:?}, {:?}", got.map(|got| got.1), want.map(|want| want.1));
        }
    }
}
