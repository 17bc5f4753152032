//! NumPy's `.npy` format, version 1.0, and `.npz` archives of it.

use std::io::{self, Write};

use zip::write::{SimpleFileOptions, ZipWriter};

use super::{Picture, Sink};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

/// Writes the header of an array with these axes, after one for the planes if there are several.
fn write_header(picture: &Picture, axes: &[usize], sink: &mut impl Write) -> io::Result<()> {
    let sample = picture.layout.sample_type();
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    let kind = if sample.is_float() {
        'f'
    } else if sample.is_signed() {
        'i'
    } else {
        'u'
    };
    let planes = Some(picture.planes.len()).filter(|&count| count > 1);
    let shape = planes.iter().chain(axes).map(usize::to_string).collect::<Vec<_>>().join(", ");
    let text =
        format!("{{'descr': '{order}{kind}{}', 'fortran_order': False, 'shape': ({shape})}}", sample.size());
    let before = MAGIC.len() + size_of::<u16>();
    let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    sink.write_all(&[MAGIC, &(len as u16).to_le_bytes(), format!("{text:0$}\n", len - 1).as_bytes()].concat())
}

pub(super) fn write_npy(picture: &Picture, sink: &mut Sink) -> io::Result<()> {
    let layout = picture.layout;
    let axes = [layout.height() as usize, layout.width() as usize, layout.channels().len()];
    write_header(picture, &axes[..if axes[2] == 1 { 2 } else { 3 }], sink)?;
    picture.planes.iter().try_for_each(|plane| picture.rows(plane, |row| sink.write_all(row)))
}

pub(super) fn write_npz(picture: &Picture, sink: &mut Sink) -> io::Result<()> {
    let size = picture.layout.sample_type().size();
    let mut archive = ZipWriter::new_stream(sink);
    let mut row = Vec::new();
    for (index, channel) in picture.layout.channels().iter().enumerate() {
        let (width, height) = (channel.width as usize, channel.height as usize);
        let large = picture.planes.len() * width * height * size > i32::MAX as usize;
        archive.start_file(format!("c{index}.npy"), SimpleFileOptions::default().large_file(large))?;
        write_header(picture, &[height, width], &mut archive)?;
        for (plane, y) in picture.planes.iter().flat_map(|plane| (0..height).map(move |y| (plane, y))) {
            let samples = &plane.as_bytes()[channel.offset + y * channel.row_stride..];
            if channel.pixel_stride == size {
                archive.write_all(&samples[..width * size])?;
            } else {
                row.clear();
                row.extend(samples.chunks(channel.pixel_stride).take(width).flat_map(|pixel| &pixel[..size]));
                archive.write_all(&row)?;
            }
        }
    }
    archive.finish()?;
    Ok(())
}
