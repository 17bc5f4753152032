//! From components to the picture that was asked for: which samples are needed, and what they become.

use wavelith_core::coding::integer_type;
use wavelith_core::colour::Evidence;
use wavelith_core::geometry::region_within;
use wavelith_core::output::{Declared, Output, Ycc};
use wavelith_core::pixels::{ChannelSource, Compose};
use wavelith_core::{DecodeOptions, Result, SampleType, ensure, error};

use crate::Rect;
use crate::syntax::{Boxes, Channel, MainHeader, Size};

/// The answer to a request.
#[derive(Debug)]
pub struct Picture {
    pub output: Output,
    pub compose: Option<Compose>,
    /// The samples needed of each component, on its reduced grid.
    pub windows: Vec<Rect>,
    /// Why the colours may be wrong.
    pub warning: Option<&'static str>,
}

/// Points of the reference grid from one pixel to the next: the coarsest grid with every sample on it.
pub fn pixel_step(size: &Size) -> [u32; 2] {
    fn gcd(a: u32, b: u32) -> u32 {
        if b == 0 { a } else { gcd(b, a % b) }
    }
    [0, 1].map(|axis| size.components.iter().fold(0, |step, component| gcd(step, component.step[axis])))
}

/// The narrowest type that holds samples of all these `(bits, signed)`.
pub fn common_type(depths: impl Iterator<Item = (u8, bool)> + Clone) -> Result<SampleType> {
    let signed = depths.clone().any(|depth| depth.1);
    let bits = depths.map(|depth| depth.0 + u8::from(signed && !depth.1)).max().unwrap_or(0);
    integer_type(bits, signed)
        .ok_or_else(|| error!(Unsupported, "the image mixes signed and 32-bit unsigned samples"))
}

/// What the boxes, the codestream and the container say of the colours of a picture with so many channels.
pub fn colour_evidence(boxes: &Boxes, main: &MainHeader, channels: usize, declared: Declared) -> Evidence {
    Evidence {
        channels,
        container: declared.colour,
        header: boxes.colour_space,
        header_is_weak: false,
        transformed: main.coding.transforms_colour,
        subsampled: matches!(&main.size.components[..], [y, cb, cr] if cb.step == cr.step && cb.step > y.step),
    }
}

impl Picture {
    pub fn new(
        boxes: &Boxes,
        main: &MainHeader,
        options: &DecodeOptions,
        declared: Declared,
    ) -> Result<Self> {
        let (components, reduce) = (&main.size.components, options.reduce);
        ensure!(reduce <= 32, InvalidArgument, "cannot reduce {reduce} times: the format allows 32");
        let unit = pixel_step(&main.size);
        let step_of = |component: usize| [0, 1].map(|axis| components[component].step[axis] / unit[axis]);
        let whole = main.size.image.subsampled(unit);
        let region = region_within(options, whole.width(), whole.height())?;
        let (x0, y0) = (whole.x0 + region.x, whole.y0 + region.y);
        let pixels = Rect { x0, y0, x1: x0 + region.width, y1: y0 + region.height }.reduced(reduce);
        ensure!(!pixels.is_empty(), InvalidArgument, "{region} has no pixels after reducing {reduce} times");

        let stored = common_type(components.iter().map(|component| (component.bits, component.signed)))?;
        let sizes = |windows: &[Rect]| {
            windows.iter().map(|window| (window.width(), window.height())).collect::<Vec<_>>()
        };
        if options.raw {
            let windows: Vec<_> =
                (0..components.len()).map(|index| pixels.subsampled(step_of(index))).collect();
            return Ok(Self {
                output: Output::new(stored, &sizes(&windows), options)?,
                compose: None,
                windows,
                warning: None,
            });
        }

        let (channels, mapping_warning) = boxes.channels(components)?;
        let natural = common_type(channels.iter().map(|channel| (channel.bits, channel.signed)))?;
        let native = declared.delivered_type(natural);
        let output = Output::new(native, &vec![(pixels.width(), pixels.height()); channels.len()], options)?;
        let colour = colour_evidence(boxes, main, channels.len(), declared).decide(options.colour)?;
        let ycc = channels.first_chunk().filter(|_| colour.to_rgb).map(ycc).transpose()?;
        let warning = mapping_warning.or(colour.warning);
        let windows: Vec<_> = (0..components.len())
            .map(|index| covering(pixels, whole.reduced(reduce), step_of(index)))
            .collect();
        let rewraps = native.is_signed() != natural.is_signed();
        let is_direct = |(index, channel): (usize, &Channel)| {
            channel.component == index && channel.palette.is_empty() && step_of(index) == [1, 1]
        };
        if ycc.is_none()
            && !rewraps
            && channels.len() == components.len()
            && channels.iter().enumerate().all(is_direct)
        {
            return Ok(Self { output, compose: None, windows, warning });
        }

        let source = |Channel { component, palette, bits, .. }| {
            let (window, step): (Rect, _) = (windows[component], step_of(component));
            ensure!(
                !window.is_empty(),
                Unsupported,
                "component {component} has no samples at this size; decode it raw"
            );
            let phase = [(pixels.x0, window.x0, step[0]), (pixels.y0, window.y0, step[1])]
                .map(|(pixel, sample, step)| pixel.wrapping_sub(sample.wrapping_mul(step)) as i32);
            Ok(ChannelSource { component, step, phase, palette, rewrap: if rewraps { 32 - bits } else { 0 } })
        };
        let sources = channels.into_iter().map(source).collect::<Result<_>>()?;
        let planes = DecodeOptions::new().with_raw(true).with_max_bytes(options.max_bytes.saturating_mul(4));
        let components = Output::new(stored, &sizes(&windows), &planes)?;
        Ok(Self { output, compose: Some(Compose { components, sources, ycc }), windows, warning })
    }
}

/// The samples that `pixels` of the picture `whole` repeat: each takes the last one at or before it.
fn covering(pixels: Rect, whole: Rect, step: [u32; 2]) -> Rect {
    let all = whole.subsampled(step);
    if all.is_empty() {
        return all;
    }
    let last = Rect { x1: pixels.x1 - 1, y1: pixels.y1 - 1, ..pixels };
    let inclusive = last.map(|axis, at| (at / step[axis]).max([all.x0, all.y0][axis]));
    Rect { x1: inclusive.x1 + 1, y1: inclusive.y1 + 1, ..inclusive }
}

fn ycc([y, cb, cr]: &[Channel; 3]) -> Result<Ycc> {
    let alike = cb.bits == y.bits && cr.bits == y.bits && cb.signed == cr.signed && y.bits < 32;
    ensure!(
        alike,
        Unsupported,
        "the YCbCr channels differ in depth or have 32 bits; decode with the colour unchanged"
    );
    let half = 1 << (y.bits - 1);
    let range = if y.signed { (-half, half - 1) } else { (0, half - 1 + half) };
    Ok(Ycc { neutral: if cb.signed { 0 } else { half }, range })
}
