//! A JPEG strip as tiles: each restart interval is one row of MCUs high, and decodes on its own.

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use wavelith_core::coding::Coding;
use wavelith_core::{Result, ensure, memory};

use super::super::directory::Values;
use super::super::jpeg::{END_OF_IMAGE, Header, START_OF_IMAGE};
use super::super::page::MAX_TILES;
use crate::Source;
use crate::frames::{FrameTable, Located};

/// Bytes that are read at a time in search of markers.
const SEARCH_LEN: u64 = 256 << 10;
const MARKER_LEN: u64 = 2;

/// The tags that give each interval's offset in the strip.
#[derive(Clone, Copy, Debug)]
pub(super) struct Starts {
    pub low: Values,
    pub high: Option<Values>,
}

/// The markers that a search from the start of the data has found so far.
#[derive(Debug)]
struct Search {
    markers: Vec<u64>,
    position: u64,
}

#[derive(Debug)]
pub(super) struct Intervals {
    pub size: (u32, u32),
    count: usize,
    strip: Range<u64>,
    data_start: u64,
    /// What makes a JPEG image of an interval.
    head: Arc<[u8]>,
    coding: Coding,
    starts: Option<Starts>,
    search: Mutex<Search>,
}

/// The restart marker that ends an interval.
fn marker_after(interval: usize) -> [u8; 2] {
    [0xFF, 0xD0 + (interval % 8) as u8]
}

impl Intervals {
    /// `None` unless the intervals form a grid on a picture of this size.
    pub fn new(
        header: &Header,
        picture: (u32, u32),
        strip: Range<u64>,
        coding: &Coding,
        starts: Option<Starts>,
    ) -> Option<Self> {
        let (mcu_width, height) = header.mcu_size()?;
        let mcus_across = picture.0.div_ceil(mcu_width);
        let columns = mcus_across.checked_div(header.restart_interval)?;
        if columns * header.restart_interval != mcus_across {
            return None;
        }
        let width = (header.restart_interval * mcu_width).min(picture.0);
        let count = (columns as usize).checked_mul(picture.1.div_ceil(height) as usize)?;
        (count as u64 <= MAX_TILES).then_some(())?;
        Some(Self {
            size: (width, height),
            count,
            strip,
            data_start: header.data_start,
            head: header.resized(width.try_into().ok()?, height as u16).into(),
            coding: Coding {
                tables: Some([START_OF_IMAGE, &header.tables, END_OF_IMAGE].concat().into()),
                ..coding.clone()
            },
            starts: starts.filter(|starts| starts.low.count == count as u64),
            search: Mutex::new(Search { markers: Vec::new(), position: header.data_start }),
        })
    }

    /// Where the tags put the marker after an interval, if it is there.
    fn listed_marker(&self, source: &Source, interval: usize) -> Option<u64> {
        let Starts { low, high } = self.starts?;
        let next = interval as u64 + 1;
        let high = high.map_or(Some(0), |high| high.get(source, next).ok())?;
        let at = self
            .strip
            .start
            .checked_add(high << 32 | low.get(source, next).ok()?)?
            .checked_sub(MARKER_LEN)?;
        let mut marker = [0; 2];
        source.read_into(at, &mut marker).ok()?;
        (marker == marker_after(interval) && (self.data_start..self.strip.end).contains(&at)).then_some(at)
    }

    /// Searches on until the marker after an interval is found.
    fn searched_marker(&self, source: &Source, interval: usize) -> Result<u64> {
        let Search { markers, position } = &mut *self.search.lock().unwrap_or_else(PoisonError::into_inner);
        while markers.len() <= interval {
            let len = self.strip.end.saturating_sub(*position).min(SEARCH_LEN);
            ensure!(len >= MARKER_LEN, Corrupt, "the JPEG data ends after {} restart markers", markers.len());
            source.check(*position, MARKER_LEN)?;
            let bytes = source.read_up_to(*position, len)?;
            // The last byte may start a marker, so the next read has it again.
            let pairs_end = *position + bytes.len() as u64 - 1;
            let pairs = bytes.windows(2).zip(*position..);
            for (marker, at) in pairs.filter(|(pair, _)| matches!(pair, [0xFF, 0xD0..=0xD7])) {
                *position = at;
                if marker != marker_after(markers.len()) {
                    ensure!(markers.len() > interval, Corrupt, "restart marker {} is missing", markers.len());
                    return Ok(markers[interval]);
                }
                memory::reserve(markers, 1)?;
                markers.push(at);
                *position += MARKER_LEN;
            }
            *position = pairs_end;
        }
        Ok(markers[interval])
    }

    /// An interval's data, between the markers that `marker` finds.
    fn between<E>(
        &self,
        interval: usize,
        marker: impl Fn(usize) -> std::result::Result<u64, E>,
    ) -> std::result::Result<Range<u64>, E> {
        let start = if interval == 0 { self.data_start } else { marker(interval - 1)? + MARKER_LEN };
        Ok(start..if interval + 1 == self.count { self.strip.end } else { marker(interval)? })
    }
}

impl FrameTable for Intervals {
    fn count(&self) -> usize {
        self.count
    }

    fn noun(&self) -> &'static str {
        "restart interval"
    }

    fn locate(&self, source: &Source, index: usize) -> Result<Option<Located>> {
        let listed = self.between(index, |interval| self.listed_marker(source, interval).ok_or(()));
        let data = match listed {
            Ok(data) if !data.is_empty() => data,
            _ => self.between(index, |interval| self.searched_marker(source, interval))?,
        };
        let located =
            Located::at(source, data.start, data.end.saturating_sub(data.start), self.coding.clone())?;
        // The last interval ends with the strip's own end marker.
        let tail = if index + 1 == self.count { &[] } else { END_OF_IMAGE };
        Ok(Some(located.between(self.head.clone(), tail)))
    }
}
