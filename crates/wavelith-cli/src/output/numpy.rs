//! NumPy's `.npy` format, version 1.0, and `.npz` archives of it.

use std::io::{self, Write};

use zip::write::{SimpleFileOptions, ZipWriter};

use super::{Picture, Sink, Streamed};

const MAGIC: &[u8] = b"\x93NUMPY\x01\x00";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

/// Writes the header of an array with these axes, after one for the planes if there are several.
fn write_header(picture: &Picture, planes: usize, axes: &[usize], sink: &mut impl Write) -> io::Result<()> {
    let sample = picture.layout.sample_type();
    let order = if cfg!(target_endian = "big") { '>' } else { '<' };
    let kind = if sample.is_float() {
        'f'
    } else if sample.is_signed() {
        'i'
    } else {
        'u'
    };
    let planes = Some(planes).filter(|&count| count > 1);
    let shape = planes.iter().chain(axes).map(usize::to_string).collect::<Vec<_>>().join(", ");
    let text =
        format!("{{'descr': '{order}{kind}{}', 'fortran_order': False, 'shape': ({shape})}}", sample.size());
    let before = MAGIC.len() + size_of::<u16>();
    let len = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    sink.write_all(&[MAGIC, &(len as u16).to_le_bytes(), format!("{text:0$}\n", len - 1).as_bytes()].concat())
}

/// The header for planes of so many rows, which are otherwise like the picture.
fn write_npy_header(picture: &Picture, planes: usize, height: u32, sink: &mut Sink) -> io::Result<()> {
    let axes = [height as usize, picture.layout.width() as usize, picture.layout.channels().len()];
    write_header(picture, planes, &axes[..if axes[2] == 1 { 2 } else { 3 }], sink)
}

pub(super) fn write_npy(picture: &Picture, sink: &mut Sink) -> io::Result<()> {
    write_npy_header(picture, picture.planes.len(), picture.layout.height(), sink)?;
    picture.planes.iter().try_for_each(|plane| picture.rows(plane, |row| sink.write_all(row)))
}

pub(super) fn stream_npy(streamed: &mut Streamed, sink: &mut Sink) -> io::Result<()> {
    let extent = streamed.extent;
    for plane in 0..extent.planes {
        streamed.for_each_strip(|strip, top| {
            if (plane, top) == (0, 0) {
                write_npy_header(strip, extent.planes, extent.height, sink)?;
            }
            strip.rows(&strip.planes[0], |row| sink.write_all(row))
        })?;
    }
    Ok(())
}

pub(super) fn write_npz(picture: &Picture, sink: &mut Sink) -> io::Result<()> {
    let size = picture.layout.sample_type().size();
    let mut archive = ZipWriter::new_stream(sink);
    let mut row = Vec::new();
    for (index, channel) in picture.layout.channels().iter().enumerate() {
        let (width, height) = (channel.width as usize, channel.height as usize);
        let large = picture.planes.len() * width * height * size > i32::MAX as usize;
        archive.start_file(format!("c{index}.npy"), SimpleFileOptions::default().large_file(large))?;
        write_header(picture, picture.planes.len(), &[height, width], &mut archive)?;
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
