//! Samples that are known from elsewhere.

use std::num::Wrapping;

use fearless_simd::Level;
use wavelith_core::coding::{CodecPlan, Coding, Frame};
use wavelith_core::colour::DeclaredColour;
use wavelith_core::{Codec, ColourSpace, DecodeOptions};
use wavelith_jpeg::{Plan, ZIGZAG};

use crate::{decode, decode_with, fixtures, markers, plan, read, rows, run};

/// The best instruction set of this machine, and the lesser ones.
fn levels() -> Vec<Level> {
    let best = Level::new();
    #[allow(unused_mut)]
    let mut levels = vec![best, Level::baseline()];
    #[cfg(target_arch = "x86_64")]
    levels.extend(best.as_avx2().map(Level::Avx2).into_iter().chain(best.as_sse4_2().map(Level::Sse4_2)));
    levels
}

#[test]
fn every_size_equals_libjpeg_turbo() {
    for (name, bytes, expected) in fixtures() {
        let fields: Vec<_> = expected.split(' ').collect();
        let info = Plan::info(&Frame::plain(&bytes)).unwrap();
        let described = format!("{} {} {} {}", info.width, info.height, info.channels, info.sample_type);
        assert_eq!((info.codec, described), (Codec::Jpeg, fields[..4].join(" ")), "{name}");
        for (reduce, sum) in (0..).zip(&fields[4..]) {
            for level in levels() {
                let plan = plan(&bytes, &DecodeOptions::new().with_reduce(reduce)).unwrap();
                let image = run(&plan.with_level(level)).unwrap();
                let found = format!("{:08x}", crc32fast::hash(image.as_bytes()));
                assert_eq!(
                    (&found[..], image.warnings()),
                    (*sum, &[][..]),
                    "{name} at {reduce} with {level:?}"
                );
            }
        }
    }
}

/// One pass of the inverse DCT in libjpeg's own steps, wrapping at 32 bits.
fn pass(values: [Wrapping<i32>; 8], shift: usize) -> [Wrapping<i32>; 8] {
    let times = |value: Wrapping<i32>, factor| value * Wrapping(factor);
    let [a, b, c, d, e, f, g, h] = values;
    let rotated = times(c + g, 4433);
    let [wide, narrow] = [rotated + times(c, 6270), rotated - times(g, 15137)];
    let even =
        [((a + e) << 13) + wide, ((a - e) << 13) + narrow, ((a - e) << 13) - narrow, ((a + e) << 13) - wide];
    let all = times(b + d + f + h, 9633);
    let [outer, inner] = [times(b + h, -7373), times(d + f, -20995)];
    let [late, early] = [all - times(d + h, 16069), all - times(b + f, 3196)];
    let odd = [
        times(b, 12299) + outer + early,
        times(d, 25172) + inner + late,
        times(f, 16819) + inner + early,
        times(h, 2446) + outer + late,
    ];
    let sums = std::array::from_fn(|x| if x < 4 { even[x] + odd[x] } else { even[7 - x] - odd[7 - x] });
    sums.map(|sum| (sum + Wrapping(1 << (shift - 1))) >> shift)
}

#[test]
fn the_coefficients_give_the_samples_even_where_they_overflow() {
    for (name, step) in
        [("ycc_420.jpg", 0), ("quality_100.jpg", 9), ("progressive_420.jpg", 255), ("quality_2.jpg", 200)]
    {
        let mut bytes = read(name);
        if step > 0 {
            let table = markers(&bytes, 0xDB)[0] + 5;
            bytes[table..table + 64].fill(step);
        }
        let plan = plan(&bytes, &DecodeOptions::new().with_raw(true)).unwrap();
        let mut coefficients = vec![1; plan.coefficient_count()];
        assert_eq!(plan.decode_coefficients(&mut coefficients), Ok(vec![]));
        let mut steps = [0; 64];
        ZIGZAG
            .into_iter()
            .zip(plan.quantiser(0).steps())
            .for_each(|(at, step)| steps[usize::from(at)] = step);
        let across = plan.mcus()[0].len() * plan.frame().sampling[0][0];
        let expected = |x: usize, y: usize| {
            let block = &coefficients[64 * (y / 8 * across + x / 8)..];
            let value = |at: usize| Wrapping(i32::from(block[at]) * i32::from(steps[at]));
            let row = std::array::from_fn(|u| pass(std::array::from_fn(|v| value(8 * v + u)), 11)[y % 8]);
            (pass(row, 18)[x % 8].0 + 128).clamp(0, 255) as u16
        };
        for level in levels() {
            for (y, row) in rows(&run(&plan.clone().with_level(level)).unwrap(), 0).into_iter().enumerate() {
                assert!(
                    row.iter().enumerate().all(|(x, &sample)| sample == expected(x, y)),
                    "{name}, row {y}"
                );
            }
        }
    }
}

#[test]
fn tables_may_be_shared() {
    let whole = read("ycc_420_even.jpg");
    let frame = markers(&whole, 0xC0)[0];
    let huffman = markers(&whole, 0xC4)[0];
    let scan = markers(&whole, 0xDA)[0];
    let tables = [&whole[..frame], &whole[huffman..scan], b"\xFF\xD9"].concat();
    let tile = [&whole[..2], &whole[frame..huffman], &whole[scan..]].concat();
    let options = DecodeOptions::new();
    let coding = Coding { tables: Some(tables.into()), ..Coding::default() };
    let expected = decode(&whole, &options).unwrap();
    assert_eq!(decode_with(&tile, coding.clone(), &options).unwrap().as_bytes(), expected.as_bytes());
    assert!(decode(&tile, &options).unwrap_err().message().contains("quantisation table 0 is missing"));

    let own = read("gray.jpg");
    assert_eq!(
        decode_with(&own, coding, &options).unwrap().as_bytes(),
        decode(&own, &options).unwrap().as_bytes()
    );
}

#[test]
fn info_has_the_colour_space_and_the_profile() {
    let info = |bytes: &[u8]| Plan::info(&Frame::plain(bytes)).unwrap();
    use ColourSpace::{Cmyk, Gray, Rgb, Ycc};
    for (name, space) in [("gray", Gray), ("rgb_420", Rgb), ("no_jfif", Ycc), ("cmyk", Cmyk), ("ycck", Cmyk)]
    {
        assert_eq!(info(&read(&format!("{name}.jpg"))).colour_space, space, "{name}");
    }
    let mut with_alpha = read("cmyk.jpg");
    let adobe = markers(&with_alpha, 0xEE)[0];
    with_alpha[adobe + 1] = 0xFE;
    let mut tile = Frame::plain(&with_alpha);
    tile.coding.declared.colour = DeclaredColour::Rgb;
    assert_eq!((info(&with_alpha).colour_space, Plan::info(&tile).unwrap().colour_space), (Cmyk, Rgb));

    let plain = read("gray.jpg");
    let second = b"\xFF\xE2\0\x12ICC_PROFILE\0\x02\x02cd";
    let first = b"\xFF\xE2\0\x12ICC_PROFILE\0\x01\x02ab";
    assert_eq!(info(&[&plain[..2], second, first, &plain[2..]].concat()).icc_profile.unwrap(), b"abcd");
    assert_eq!(info(&[&plain[..2], second, &plain[2..]].concat()).icc_profile, None);
}
