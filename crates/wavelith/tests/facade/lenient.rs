//! Whatever strict decoding refuses, lenient decoding refuses or warns of.

use wavelith::{Region, Result};

use super::*;

/// A linear congruential generator, so that a failure repeats.
struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }
}

/// Every file under a path that decodes, with its name.
fn fixtures(path: PathBuf) -> Vec<(String, Vec<u8>)> {
    if let Ok(entries) = path.read_dir() {
        let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        return paths.into_iter().flat_map(fixtures).collect();
    }
    let name = path.file_name().unwrap().display().to_string();
    let bytes = std::fs::read(path).unwrap();
    let decodes = (0..2).any(|request| warnings(&CPU, &bytes, request, false).is_ok());
    decodes.then_some((name, bytes)).into_iter().collect()
}

/// A copy that is cut, ends in zeros, has a hole of zeros or has a few other bytes; and what was done to it.
fn damaged(bytes: &[u8], random: &mut Random) -> (Vec<u8>, String) {
    let mut bytes = bytes.to_vec();
    let len = bytes.len();
    let at = random.below(len);
    let what = match random.below(5) {
        0 => {
            bytes.truncate(at);
            format!("cut at {at}")
        }
        kind @ (1 | 2) => {
            let end = if kind == 1 { len } else { len.min(at + 1 + random.below(64)) };
            bytes[at..end].fill(0);
            format!("zeros at {at}..{end}")
        }
        kind => {
            let span = if kind == 3 { len } else { len.min(200) };
            let changes: Vec<_> =
                (0..1 + random.below(3)).map(|_| (random.below(span), random.below(256) as u8)).collect();
            changes.iter().for_each(|&(at, value)| bytes[at] = value);
            format!("bytes {changes:?}")
        }
    };
    (bytes, what)
}

/// The warnings for request 0, the first frame; or for the last plane: 1 its corner, 2 reduced, else whole.
fn warnings(decoder: &Decoder, bytes: &[u8], request: usize, lenient: bool) -> Result<Vec<String>> {
    let file = ImageFile::from_bytes(bytes.to_vec())?;
    let options = DecodeOptions::new().with_lenient(lenient).with_max_bytes(1 << 19);
    let plane = file.item().with_plane(file.planes().saturating_sub(1));
    let (item, options) = match request {
        0 => (file.item().with_frame(0), options),
        1 => (plane, options.with_region(Region::new(0, 0, 4, 4))),
        2 => (plane, options.with_reduce(1)),
        _ => (plane, options),
    };
    Ok(decoder.decode(item, &options)?.warnings().to_vec())
}

/// Whether a message has one clause twice, as in `tile 0: tile 0: `.
fn repeats_itself(message: &str) -> bool {
    let clauses: Vec<_> = message.split(": ").collect();
    (1..clauses.len()).any(|index| clauses[..index].contains(&clauses[index]))
}

/// `WAVELITH_TEST_ROUNDS` sets how many damaged copies of each fixture are tried.
fn check(decoder: &Decoder, rounds: usize) {
    let rounds = std::env::var("WAVELITH_TEST_ROUNDS").map_or(rounds, |rounds| rounds.parse().unwrap());
    let fixtures = fixtures(path("./"));
    let (mut salvaged, mut faults) = (0, Vec::new());
    for (name, bytes) in &fixtures {
        let mut random = Random(bytes.len() as u64);
        for _ in 0..rounds {
            let (bytes, what) = damaged(bytes, &mut random);
            let request = random.below(6);
            let Err(error) = warnings(decoder, &bytes, request, false) else { continue };
            let lenient = warnings(decoder, &bytes, request, true);
            salvaged += usize::from(lenient.is_ok());
            let said = lenient.unwrap_or_else(|error| vec![error.to_string()]);
            if said.is_empty()
                || repeats_itself(error.message())
                || said.iter().any(|said| repeats_itself(said))
            {
                faults.push(format!("{name} with {what}, request {request}: {error}; lenient: {said:?}"));
            }
        }
    }
    assert!(faults.is_empty(), "{} faults:\n{}", faults.len(), faults.join("\n"));
    assert!(fixtures.len() > 100 && salvaged > fixtures.len() * rounds / 10, "only {salvaged} were salvaged");
}

#[test]
fn the_cpu_hides_no_damage() {
    check(&CPU, 40);
}

#[test]
fn the_gpu_hides_no_damage() {
    check(&GPU, 2);
}
