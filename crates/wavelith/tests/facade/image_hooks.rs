//! The `image` crate's view.

use super::*;

#[test]
fn the_image_crate_opens_our_formats() {
    wavelith::register_image_hooks();
    for name in ["j2k/rgb.jp2", "j2k/ht-gray.j2c", "jxr/rgba8_planar.jxr"] {
        let expected = CPU.decode(&path(name), &PLAIN).unwrap();
        assert_eq!(image::open(path(name)).unwrap().as_bytes(), expected.as_bytes(), "{name}");
        assert_eq!(image::load_from_memory(&read(name)).unwrap().as_bytes(), expected.as_bytes(), "{name}");
    }
    let signed = CPU.decode(&path("j2k/mq-signed-12.j2k"), &PLAIN).unwrap();
    let stretched = channel(&signed, 0)
        .into_iter()
        .map(|value| (f64::from(value + 2048.0) * 65535.0 / 4095.0).round() as u16);
    assert!(stretched.eq(image::open(path("j2k/mq-signed-12.j2k")).unwrap().into_luma16().into_raw()));
    assert!(image::open(path("jxr/cmyk8.jxr")).is_err());
    assert!(!image::hooks::decoding_hook_registered("jpg".as_ref()), "the crate has its own JPEG decoder");
}
