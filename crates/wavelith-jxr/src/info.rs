//! Facts from the headers alone.

use wavelith_core::output::Declared;
use wavelith_core::{Codec, ImageInfo, Result};

use crate::bits::Bits;
use crate::container::Container;
use crate::conversion::Conversion;
use crate::geometry::Orientation;
use crate::header::{BAND_NAMES, Format, Header, OutputColour};
use crate::plan::{MAX_REDUCE, planar_alpha};

/// Reads the headers of a file or a bare codestream.
pub fn info(bytes: &[u8], declared: Declared) -> Result<ImageInfo> {
    let container = Container::parse(&bytes)?;
    let header = Header::read(&mut Bits::new(&bytes[container.image.clone()]))?;
    let conversion = Conversion::new(&header)?;
    let colours = conversion.colour_evidence(&header, declared);
    let Conversion { channels, sample_type, .. } = conversion;
    let planar = planar_alpha(&container, &header).is_some();
    let orientation = container.orientation.unwrap_or(header.orientation);
    let stored = header.size.map(|side| side as u32);
    let [width, height] = orientation.swap(stored);

    let mut info = wavelith_core::info::image(
        Codec::JpegXr,
        width,
        height,
        channels.len() + usize::from(planar),
        sample_type,
    );
    let all = channels.iter().chain(channels.first().filter(|_| planar));
    info.components = all
        .map(|channel| {
            wavelith_core::info::component(
                stored[0],
                stored[1],
                channel.bits(sample_type),
                sample_type.is_signed(),
            )
        })
        .collect();
    info.icc_profile = container.icc_profile.map(|range| bytes[range].to_vec());
    info.max_reduce = MAX_REDUCE;
    if header.tiles() != [1, 1] {
        let tile = [0, 1].map(|axis| stored[axis].div_ceil(header.tiles()[axis] as u32));
        info.window_margin = Some(orientation.swap(tile));
    }

    let either = |condition, yes: &str, no: &str| if condition { yes } else { no }.to_owned();
    let (primary, [across, down]) = (&header.planes[0], header.tiles());
    let coded = match primary.format {
        Format::Gray => "gray",
        Format::Yuv420 => "YUV 4:2:0",
        Format::Yuv422 => "YUV 4:2:2",
        Format::Yuv444 => "YUV 4:4:4",
        Format::Yuvk => "YUVK",
        Format::Channels => "separate channels",
    };
    info.details = vec![
        ("coded as", coded.to_owned()),
        ("order", either(header.frequency_order, "frequency", "spatial")),
        ("tiles", format!("{across}x{down}{}", either(header.hard_tiles, ", hard", ""))),
        ("overlap", format!("{}{}", header.overlap, either(header.legacy, ", HD Photo filters", ""))),
        ("bands", BAND_NAMES[..primary.bands].join(", ")),
    ];
    if planar || header.planes.len() > 1 {
        let premultiplied = either(header.premultiplied || container.premultiplied, ", premultiplied", "");
        info.details.push(("alpha", either(planar, "planar", "interleaved") + &premultiplied));
    }
    if header.colour == OutputColour::Rgbe {
        info.details.push(("fourth channel", "shared exponent".to_owned()));
    }
    if orientation != Orientation::default() {
        let steps = [
            (orientation.flip[0], "mirrored left to right"),
            (orientation.flip[1], "mirrored top to bottom"),
            (orientation.transpose, "transposed"),
        ];
        let names: Vec<_> = steps.iter().filter(|step| step.0).map(|step| step.1).collect();
        info.details.push(("orientation", names.join(", then ")));
    }
    colours.describe(&mut info);
    Ok(info)
}
