//! Whether stored samples are YCbCr: the one rule for every codec and container.
//!
//! A codec fills in the [`Evidence`], for `info` and for decoding alike, and follows the [`Decision`].
//! The section "Colour" of `docs/containers.md` states the rule for users.

use crate::{Colour, ColourEvidence, ColourSpace, ImageInfo, Result, ensure};

/// What a container's tag says of the first three channels.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeclaredColour {
    /// Nothing, or there is no container.
    #[default]
    NotStated,
    /// They are red, green and blue.
    Rgb,
    /// They are YCbCr.
    Ycc,
    /// The codestream should have a colour transform of its own, as DICOM's `YBR_ICT` and `YBR_RCT` say.
    Transformed,
    /// If a bare codestream has a colour transform, that was applied to YCbCr. Otherwise they are RGB.
    YccUnderTransform,
}

/// Everything that bears on the colours of one image. The default says nothing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Evidence {
    /// The channels that could hold colours.
    pub channels: usize,
    /// The container's tag.
    pub container: DeclaredColour,
    /// What the image's own box, header or markers say. JPEG's YCCK counts as CMYK with a transform.
    pub header: Option<ColourSpace>,
    /// Whether a container's RGB overrules the header's YCbCr. So it is in JPEG, where YCbCr is the default
    /// and encoders write a JFIF marker whatever they are given.
    pub header_is_weak: bool,
    /// Whether decoding undoes a colour transform anyway, such as the RCT or ICT of JPEG 2000.
    pub transformed: bool,
    /// Whether the second and third of three channels have fewer samples than the first.
    pub subsampled: bool,
}

/// What follows from the [`Evidence`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Decision {
    /// The space of the samples as the codestream gives them.
    pub space: ColourSpace,
    /// Whether to convert the first three channels from YCbCr to RGB.
    pub to_rgb: bool,
    /// What settled it.
    pub evidence: ColourEvidence,
    /// For the user, in strict decoding too, if the evidence is at odds with itself.
    pub warning: Option<&'static str>,
}

const MISSING_TRANSFORM: &str = "the container says YBR_ICT or YBR_RCT, but the codestream has no colour \
    transform, so the samples are left as they are; choose with colour=\"ycc\" if they are YCbCr, or \
    colour=\"unchanged\" if they are RGB (--colour in the program)";

impl Evidence {
    /// Weighs the evidence. Fails if `option` asks to convert fewer than three channels.
    pub fn decide(&self, option: Colour) -> Result<Decision> {
        let decision = self.by_file();
        let chosen = Decision { evidence: ColourEvidence::Option, warning: None, ..decision };
        match option {
            Colour::Auto => Ok(decision),
            Colour::Unchanged => Ok(Decision { to_rgb: false, ..chosen }),
            Colour::Ycc => {
                let count = self.channels;
                ensure!(count >= 3, InvalidArgument, "YCbCr needs three channels, and the image has {count}");
                Ok(Decision { space: ColourSpace::Ycc, to_rgb: true, ..chosen })
            }
        }
    }

    /// Notes in `info` what decoding with the default options decides.
    pub fn describe(&self, info: &mut ImageInfo) {
        let decision = self.by_file();
        info.colour_space = decision.space;
        info.colour_evidence = decision.evidence;
        info.details.extend(decision.warning.map(|warning| ("colour", warning.to_owned())));
    }

    fn by_file(&self) -> Decision {
        use ColourEvidence::{Container, Header, Subsampling, Transform};
        use ColourSpace::{Cmyk, Icc, Lab, Rgb, Unknown, Ycc};

        let has_colours = self.channels >= 3;
        let tag = if has_colours { self.container } else { DeclaredColour::NotStated };
        let overruled = |space| space == Ycc && self.header_is_weak && tag == DeclaredColour::Rgb;
        let header = self.header.filter(|&space| space != Unknown && !overruled(space));
        let (space, evidence) = match (header, tag) {
            (Some(space @ (Cmyk | Lab)), _) => (space, Header),
            // Encoders write an sRGB box whatever they are given, so the tag knows better.
            (_, DeclaredColour::Ycc) if !self.transformed => (Ycc, Container),
            (None, DeclaredColour::YccUnderTransform) if self.transformed => (Ycc, Container),
            (None | Some(Rgb | Icc), _) if self.transformed && has_colours => {
                (header.unwrap_or(Rgb), Transform)
            }
            (Some(space), _) => (space, Header),
            // Nobody subsamples green and blue.
            _ if self.subsampled && has_colours => (Ycc, Subsampling),
            (_, DeclaredColour::Rgb | DeclaredColour::YccUnderTransform) => (Rgb, Container),
            _ => (Unknown, ColourEvidence::None),
        };
        let in_doubt =
            tag == DeclaredColour::Transformed && !self.transformed && !matches!(space, Ycc | Cmyk | Lab);
        let warning = in_doubt.then_some(MISSING_TRANSFORM);
        Decision { space, to_rgb: space == Ycc && has_colours, evidence, warning }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use ColourEvidence::{Container, Header, Subsampling, Transform};
    use ColourSpace::{Cmyk, Gray, Rgb, Unknown, Ycc};
    use DeclaredColour as Tag;

    fn three(container: Tag, header: Option<ColourSpace>) -> Evidence {
        Evidence { channels: 3, container, header, ..Evidence::default() }
    }

    #[test]
    fn the_stronger_evidence_decides() {
        let transformed = |evidence| Evidence { transformed: true, ..evidence };
        let subsampled = |evidence| Evidence { subsampled: true, ..evidence };
        let weak = |evidence| Evidence { header_is_weak: true, ..evidence };
        for (evidence, space, decided) in [
            (three(Tag::NotStated, None), Unknown, ColourEvidence::None),
            (three(Tag::Rgb, Some(Unknown)), Rgb, Container),
            (three(Tag::Ycc, Some(Rgb)), Ycc, Container),
            (three(Tag::Ycc, Some(Cmyk)), Cmyk, Header),
            (three(Tag::Rgb, Some(Ycc)), Ycc, Header),
            (weak(three(Tag::Rgb, Some(Ycc))), Rgb, Container),
            (weak(three(Tag::NotStated, Some(Ycc))), Ycc, Header),
            (transformed(three(Tag::Ycc, None)), Rgb, Transform),
            (transformed(three(Tag::Ycc, Some(Rgb))), Rgb, Transform),
            (transformed(three(Tag::Transformed, None)), Rgb, Transform),
            (transformed(three(Tag::NotStated, Some(Ycc))), Ycc, Header),
            (transformed(three(Tag::YccUnderTransform, None)), Ycc, Container),
            (transformed(three(Tag::YccUnderTransform, Some(Rgb))), Rgb, Transform),
            (three(Tag::YccUnderTransform, None), Rgb, Container),
            (subsampled(three(Tag::Rgb, None)), Ycc, Subsampling),
            (subsampled(three(Tag::Transformed, None)), Ycc, Subsampling),
            (subsampled(three(Tag::NotStated, Some(Rgb))), Rgb, Header),
            (Evidence { channels: 1, ..three(Tag::Ycc, Some(Gray)) }, Gray, Header),
            (Evidence { channels: 1, ..three(Tag::Transformed, None) }, Unknown, ColourEvidence::None),
        ] {
            let expected = Decision { space, to_rgb: space == Ycc, evidence: decided, warning: None };
            assert_eq!(evidence.decide(Colour::Auto).unwrap(), expected, "{evidence:?}");
        }
    }

    #[test]
    fn a_missing_transform_is_warned_of_until_the_user_chooses() {
        for header in [None, Some(Rgb)] {
            let [auto, unchanged, ycc] = [Colour::Auto, Colour::Unchanged, Colour::Ycc]
                .map(|option| three(Tag::Transformed, header).decide(option).unwrap());
            assert!(!auto.to_rgb && auto.warning.unwrap().contains("colour="));
            assert_eq!((unchanged.to_rgb, unchanged.warning), (false, None));
            assert_eq!((ycc.to_rgb, ycc.warning, ycc.evidence), (true, None, ColourEvidence::Option));
        }
    }

    #[test]
    fn gray_cannot_be_converted() {
        let gray = Evidence { channels: 1, header: Some(Ycc), ..Evidence::default() };
        assert!(!gray.decide(Colour::Auto).unwrap().to_rgb);
        assert!(gray.decide(Colour::Ycc).unwrap_err().to_string().contains("three channels"));
    }
}
