//! Small files whose headers say whatever a test wants.

/// A JPEG 2000 codestream of 8-bit components, whose tiles are square like the image.
#[derive(Clone, Copy)]
pub struct J2k {
    pub side: u32,
    pub tile: u32,
    pub components: u16,
    pub levels: u8,
    pub layers: u16,
    /// The sides of blocks and of precincts, as powers of two.
    pub block: u8,
    pub precinct: u8,
}

pub const J2K: J2k =
    J2k { side: 64, tile: u32::MAX, components: 1, levels: 0, layers: 1, block: 6, precinct: 15 };

pub fn segment(marker: u8, contents: &[u8]) -> Vec<u8> {
    [&[0xFF, marker], &(contents.len() as u16 + 2).to_be_bytes(), contents].concat()
}

impl J2k {
    /// With `more` at the end of the main header, and `packets` in each of the first `tiles`.
    pub fn with(self, more: &[u8], tiles: u16, packets: &[u8]) -> Vec<u8> {
        let Self { side, tile, components, levels, layers, block, precinct } = self;
        let grid = [side, side, 0, 0, tile, tile, 0, 0].map(u32::to_be_bytes).concat();
        let size = [&[0, 0], &grid[..], &components.to_be_bytes(), &[7, 1, 1].repeat(components.into())];
        let precincts = vec![precinct * 0x11; usize::from(levels) + 1];
        let style =
            [&[1, 0], &layers.to_be_bytes()[..], &[0, levels, block - 2, block - 2, 0, 1], &precincts];
        let steps = vec![0x40; 2 + 3 * usize::from(levels)];
        let header = [segment(0x51, &size.concat()), segment(0x52, &style.concat()), segment(0x5C, &steps)];
        let len = (14 + packets.len() as u32).to_be_bytes();
        let part = |index: u16| {
            let start = segment(0x90, &[&index.to_be_bytes()[..], &len, &[0, 1]].concat());
            [&start[..], b"\xFF\x93", packets].concat()
        };
        let parts: Vec<u8> = (0..tiles).flat_map(part).collect();
        [b"\xFF\x4F", &header.concat()[..], more, &parts, b"\xFF\xD9"].concat()
    }

    /// With one empty packet in its first tile.
    pub fn bytes(self) -> Vec<u8> {
        self.with(&[], 1, &[0])
    }
}

pub fn jp2_box(kind: &[u8; 4], contents: &[u8]) -> Vec<u8> {
    [&(contents.len() as u32 + 8).to_be_bytes(), kind, contents].concat()
}

pub fn jp2(boxes: &[u8]) -> Vec<u8> {
    [&jp2_box(b"jP  ", b"\r\n\x87\n")[..], boxes, &jp2_box(b"jp2c", &J2K.bytes())].concat()
}

/// A gray JPEG XR codestream with this many tiles along each side, all but the last a macroblock wide.
pub fn jxr(side: u32, tiles: u32) -> Vec<u8> {
    let (size, counts) = ((side - 1).to_be_bytes().repeat(2), ((tiles - 1) * 0x1001).to_be_bytes());
    let widths = [0, 1].repeat(2 * (tiles as usize - 1));
    [b"WMPHOTO\0\x11\x84\x40\x01", &size[..], &counts[1..], &widths, b"\x03\x80\x00\0\x01\0\0\xFF\0\0\x01\0"]
        .concat()
}

/// A TIFF directory of LONG values, given as tag, count and value or offset.
pub fn directory(entries: &[(u16, u32, u32)], next: u32) -> Vec<u8> {
    let entry = |&(tag, count, value): &(u16, u32, u32)| {
        [&tag.to_le_bytes()[..], &[4, 0], &count.to_le_bytes(), &value.to_le_bytes()].concat()
    };
    let table: Vec<u8> = entries.iter().flat_map(entry).collect();
    [&(entries.len() as u16).to_le_bytes()[..], &table, &next.to_le_bytes()].concat()
}

/// A TIFF file of pages with these sides, each of whose tiles of 16x16 is the same codestream.
/// They share one table, which has `listed` entries and claims to have enough.
pub fn tiff(sides: &[u32], listed: u32, more: &[(u16, u32, u32)]) -> Vec<u8> {
    let tile = J2k { side: 16, ..J2K }.bytes();
    let (len, offsets) = (tile.len() as u32, 8 + tile.len() as u32);
    let first = offsets + 8 * listed;
    let tables = [8, len].map(|value| value.to_le_bytes().repeat(listed as usize)).concat();
    let mut file = [b"II*\0", &first.to_le_bytes(), &tile[..], &tables].concat();
    for (index, &side) in sides.iter().enumerate() {
        let count = side.div_ceil(16).saturating_pow(2);
        let [offsets, lengths] = if count == 1 { [8, len] } else { [offsets, offsets + 4 * listed] };
        let fixed = [(256, 1, side), (257, 1, side), (259, 1, 34712), (322, 1, 16), (323, 1, 16)];
        let entries = [more, &fixed, &[(324, count, offsets), (325, count, lengths)]].concat();
        let next = if index + 1 < sides.len() { file.len() + 6 + 12 * entries.len() } else { 0 };
        file.extend(directory(&entries, next as u32));
    }
    file
}

/// A DICOM element with implicit VR. A sequence, an item and a delimiter have the same form.
pub fn element(tag: u32, value: &[u8]) -> Vec<u8> {
    [&tag.rotate_left(16).to_le_bytes(), &(value.len() as u32).to_le_bytes(), value].concat()
}

pub fn item(value: &[u8]) -> Vec<u8> {
    element(0xFFFE_E000, value)
}

/// The start of an element whose length is undefined.
pub fn opening(tag: u32) -> Vec<u8> {
    [tag.rotate_left(16).to_le_bytes(), [0xFF; 4]].concat()
}

/// A DICOM file that claims `frames` of this side. It has one, and an empty fragment for `more`.
pub fn dicom(side: u16, frames: u32, elements: &[u8], more: usize) -> Vec<u8> {
    [
        b"DICM".to_vec(),
        element(0x0028_0008, frames.to_string().as_bytes()),
        element(0x0028_0010, &side.to_le_bytes()),
        element(0x0028_0011, &side.to_le_bytes()),
        elements.to_vec(),
        opening(0x7FE0_0010),
        item(&[]),
        item(&J2k { side: side.into(), ..J2K }.bytes()),
        item(&[]).repeat(more),
    ]
    .concat()
}

/// The elements that make a DICOM file a slide of this side.
pub fn slide(side: u32) -> Vec<u8> {
    [0x0048_0006, 0x0048_0007].map(|tag| element(tag, &side.to_le_bytes())).concat()
}

/// A CZI file that claims `count` subblocks. Each entry gives a scene, a corner and a side, and stands
/// for the same gray pixels, `stored` along each side.
pub fn czi(count: u32, stored: i32, entries: impl Iterator<Item = [i32; 3]>) -> Vec<u8> {
    let padded = |bytes: &[u8], len: usize| [bytes, &vec![0; len - bytes.len()]].concat();
    let pixels = vec![9; (stored * stored) as usize];
    let (subblock, directory) = (128u64, 128 + 32 + 256 + pixels.len() as u64);
    let sizes = [[0; 8], (pixels.len() as u64).to_le_bytes()].concat();
    let mut file = [
        padded(&[&padded(b"ZISRAWFILE", 32 + 52)[..], &directory.to_le_bytes()].concat(), 128),
        padded(b"ZISRAWSUBBLOCK", 32),
        padded(&sizes, 256),
        pixels,
        padded(b"ZISRAWDIRECTORY", 32),
        padded(&count.to_le_bytes(), 128),
    ]
    .concat();
    for [scene, at, side] in entries {
        file.extend(padded(&[b"DV\0\0\0\0", &subblock.to_le_bytes()[..]].concat(), 28));
        let dimensions = [[88, at, side, 0, stored], [89, at, side, 0, stored], [83, scene, 1, 0, 1]];
        file.extend([3].iter().chain(dimensions.as_flattened()).flat_map(|field| field.to_le_bytes()));
    }
    file
}
