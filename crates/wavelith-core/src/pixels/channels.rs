//! CMYK to RGB and RGB to gray, as Pillow's `convert` does them.

use super::Pixel;

/// The shares of red, green and blue in gray: those of BT.601, in steps of 2^-16.
pub const GRAY: [f32; 3] = [19595.0 / 65536.0, 38470.0 / 65536.0, 7471.0 / 65536.0];

/// `full` is the value of solid ink.
#[inline(always)]
pub(super) fn cmyk_to_rgb(pixels: &mut [Pixel], full: f32) {
    for pixel in pixels {
        let light = full - pixel[3];
        *pixel = pixel.map(|ink| light - ink * light / full);
    }
}

#[inline(always)]
pub(super) fn rgb_to_gray(pixels: &mut [Pixel]) {
    for pixel in pixels {
        pixel[0] = pixel[0] * GRAY[0] + pixel[1] * GRAY[1] + pixel[2] * GRAY[2];
    }
}
