//! What the headers say, without planning.

use wavelith_core::output::Declared;
use wavelith_core::{Codec, ImageInfo, Result};

use crate::BlockStyle;
use crate::limits::MAX_COMMENTS;
use crate::picture::{colour_evidence, common_type, pixel_step};
use crate::syntax::{Boxes, MainHeader};

/// Reads the boxes and the main header.
pub fn info(bytes: &[u8], declared: Declared) -> Result<ImageInfo> {
    let boxes = Boxes::parse(bytes)?;
    let main = MainHeader::parse(&bytes[..boxes.codestream_end(&mut &*bytes)], boxes.codestream.start)?;
    let (size, coding, first) = (&main.size, &main.coding, &main.coding.components[0]);
    let (channels, _) = boxes.channels(&size.components)?;
    let sample_type = common_type(channels.iter().map(|channel| (channel.bits, channel.signed)))?;
    let is_ht = coding.components.iter().any(|component| component.style.has(BlockStyle::HT));
    let codec = if is_ht { Codec::Htj2k } else { Codec::Jpeg2000 };
    let picture = size.image.subsampled(pixel_step(size));

    let mut info =
        wavelith_core::info::image(codec, picture.width(), picture.height(), channels.len(), sample_type);
    info.components.extend(size.components.iter().map(|component| {
        let samples = size.image.subsampled(component.step);
        wavelith_core::info::component(samples.width(), samples.height(), component.bits, component.signed)
    }));
    info.icc_profile = boxes.icc_profile.map(<[u8]>::to_vec);
    info.max_reduce = coding.components.iter().map(|component| component.levels).min().unwrap_or(0);
    // A window needs whole blocks, from each level of the wavelet.
    info.window_margin = Some(first.log_block_size.map(|log| 3 << log));
    info.details = vec![
        ("wavelet", if first.reversible { "5/3, reversible" } else { "9/7, irreversible" }.to_owned()),
        ("tiles", format!("{} of {}x{}", size.tile_count(), size.tile_size[0], size.tile_size[1])),
        ("layers", coding.layers.to_string()),
        ("progression", format!("{:?}", coding.order).to_uppercase()),
        ("code-blocks", format!("{}x{}", 1 << first.log_block_size[0], 1 << first.log_block_size[1])),
    ];
    colour_evidence(&boxes, &main, channels.len(), declared).describe(&mut info);
    // Comments are Latin-1, whose bytes are their code points.
    let comment = |text: &[u8]| ("comment", text.iter().copied().map(char::from).collect());
    info.details.extend(main.comments().take(MAX_COMMENTS).map(comment));
    Ok(info)
}
