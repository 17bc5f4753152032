//! The choices among the pixel operations.

use crate::{Error, Result, error};

/// Declares an enum whose variants have names, as in Python and the program.
macro_rules! named {
    ($(#[$meta:meta])* $type:ident, $what:literal { $($(#[$doc:meta])* $variant:ident = $name:literal,)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        $(#[$meta])*
        #[non_exhaustive]
        pub enum $type {
            $($(#[$doc])* $variant,)*
        }

        impl std::str::FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                match text {
                    $($name => Ok(Self::$variant),)*
                    _ => Err(error!(InvalidArgument, "{} must be {}, not {text:?}", $what, [$($name),*].join(" or "))),
                }
            }
        }
    };
}

named! {
    /// How a resize weighs the samples. It parses from its name in lower case.
    #[derive(Default)]
    Filter, "filter" {
        /// A triangle, antialiased.
        #[default]
        Bilinear = "bilinear",
        /// A cubic, antialiased.
        Bicubic = "bicubic",
        /// The mean of the samples whose centres lie in the pixel.
        Area = "area",
        /// The sample at the pixel's centre.
        Nearest = "nearest",
    }
}

named! {
    /// What a resize does with a picture of another shape. It parses from its name in lower case.
    #[derive(Default)]
    Fit, "fit" {
        /// Each side is scaled by its own factor.
        #[default]
        Stretch = "stretch",
        /// All of it is shown, centred and padded with the item's fill.
        Contain = "contain",
        /// It is cropped about its centre.
        Cover = "cover",
    }
}

named! {
    /// The channels that every picture is to have. It parses from its name in lower case.
    Channels, "channels" {
        /// Red, green and blue.
        Rgb = "rgb",
        /// One gray.
        Gray = "gray",
    }
}

named! {
    /// The space that colours are converted to, from the file's ICC profile. It parses from its name in
    /// lower case.
    Icc, "icc" {
        /// sRGB.
        Srgb = "srgb",
    }
}

/// The values of interest in a gray picture, after the file's rescale.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Voi {
    /// The file's first VOI LUT or window. With neither, the range that its samples can have.
    File,
    /// A linear window of this centre and width, as DICOM defines it.
    Window(f64, f64),
}
