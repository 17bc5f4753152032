//! A folder of DICOM files. Their content tells what belongs together, and their names do not.
//!
//! Only the folder's own entries are read. The paths that a DICOMDIR lists are not followed.

mod slide;
mod stack;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use wavelith_core::coding::SampleLayout;
use wavelith_core::{Error, ErrorKind, Result, ensure, error};

use super::dataset::DataSet;
use super::elements::tag;
use super::header::first_element;
use super::instance::Instance;
use crate::frames::{FrameTable, Located};
use crate::model::ASSOCIATED;
use crate::source::{is_fault_of_file, read_folder};
use crate::{Container, Format, Metadata, SIGNATURE_LEN, Source, StorageOptions, Tones, Wanted, strictly};

/// A file of the folder.
#[derive(Debug)]
struct Member {
    name: String,
    source: Arc<Source<'static>>,
    instance: Instance,
}

impl Member {
    /// `None` if the entry is no DICOM picture.
    fn read(source: Source<'static>, name: &str) -> Result<Option<Self>> {
        let Some(start) = first_element(&source.read_up_to(0, SIGNATURE_LEN as u64)?) else {
            // macOS leaves a hidden `._a.dcm` beside each file.
            let is_named_so = name.to_ascii_lowercase().ends_with(".dcm") && !name.starts_with('.');
            ensure!(!is_named_so, Corrupt, "its {} bytes do not start as DICOM does", source.byte_len());
            return Ok(None);
        };
        match strictly(|| Instance::read(&source, start)) {
            Ok(instance) => Ok(Some(Self { name: name.to_owned(), source: Arc::new(source), instance })),
            Err(error) if error.kind() == ErrorKind::UnknownFormat => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn set(&self) -> &DataSet {
        self.instance.set()
    }

    /// What the pixels of one picture have in common.
    fn pixel_kind(&self) -> impl Ord + use<> {
        let stated = self.instance.stated().map(|stated| (stated.channels, stated.sample_type.name()));
        (stated, self.set().text(tag::PHOTOMETRIC) == Some("PALETTE COLOR"))
    }

    /// The series' description, unless that could be taken for the name of an associated image.
    fn series_name(&self) -> String {
        match self.set().text(tag::SERIES_DESCRIPTION).unwrap_or_default() {
            name if ASSOCIATED.contains(&name) => format!("series {name}"),
            name => name.to_owned(),
        }
    }

    fn metadata(&self, frame: usize) -> Metadata {
        self.instance.metadata(&self.source, frame)
    }
}

/// Frames that follow each other both in a level and in one file.
#[derive(Debug)]
struct Run {
    /// The number in the level of its first frame.
    start: usize,
    member: Arc<Member>,
    /// The numbers of its frames in the file.
    frames: Range<usize>,
}

/// The frames of a level, from several files: runs in the order of their starts, of which there is one at least.
#[derive(Debug)]
struct Joined(Vec<Run>);

impl Joined {
    /// The file that holds a frame of the level, and the frame's number there.
    fn find(&self, index: usize) -> Option<(&Member, usize)> {
        let run = self.0[..self.0.partition_point(|run| run.start <= index)].last()?;
        Some((&run.member, run.frames.clone().nth(index - run.start)?))
    }
}

impl FrameTable for Joined {
    fn count(&self) -> usize {
        self.0.last().map_or(0, |run| run.start + run.frames.len())
    }

    fn noun(&self) -> &'static str {
        "frame"
    }

    fn locate(&self, _: &Source, index: usize) -> Result<Option<Located>> {
        let found = self.find(index);
        let (member, frame) = found.ok_or_else(|| error!(Truncated, "no file of the folder holds it"))?;
        let named = |error: Error| error.context(&member.name);
        let located = member.instance.locate(&member.source, frame).map_err(named)?;
        Ok(located.map(|mut located| {
            located.cut = located.cut.map(named);
            located.within(&member.source)
        }))
    }

    fn wanted(&self, _: &Source, index: usize, rows: Option<Range<u32>>) -> Wanted {
        let wanted = |(member, frame): (&Member, _)| member.instance.wanted(&member.source, frame, rows);
        self.find(index).map(wanted).unwrap_or_default()
    }

    fn stated(&self) -> Option<SampleLayout> {
        self.0[0].member.instance.stated()
    }

    fn tones(&self, _: &Source, index: usize) -> Result<Tones> {
        let (member, frame) = self.find(index).unwrap_or((&self.0[0].member, 0));
        member.instance.tones(&member.source, frame).map_err(|error| error.context(&member.name))
    }
}

/// The DICOM pictures in the order of their names, and why other files could not be read.
fn read_members(folder: &Path, storage: &StorageOptions) -> Result<(Vec<Arc<Member>>, Vec<Error>)> {
    let outcomes = read_folder(folder, storage, |name, source| {
        let shown = name.escape_debug().to_string();
        match source.and_then(|source| Member::read(source, &shown)).map_err(|error| error.context(&shown)) {
            Err(error) if !is_fault_of_file(&error) => Err(error),
            outcome => Ok(outcome),
        }
    })?;
    let mut members = Vec::new();
    let mut faults = Vec::new();
    for outcome in outcomes {
        match outcome {
            Ok(member) => members.extend(member.map(Arc::new)),
            Err(error) => faults.push(error),
        }
    }
    Ok((members, faults))
}

impl Container<'static> {
    /// Reads the headers of a folder's DICOM pictures. `None` if it has none.
    ///
    /// The scenes come first, by Series Number, and then the images that accompany slides.
    pub fn open_folder(folder: &Path, storage: &StorageOptions) -> Result<Option<Self>> {
        let (members, mut faults) = read_members(folder, storage)?;
        let mut by_uid = BTreeMap::<_, Vec<_>>::new();
        for member in &members {
            by_uid.entry(member.set().text(tag::SERIES_UID)).or_default().push(member.clone());
        }
        let mut groups: Vec<_> = by_uid.into_values().collect();
        groups.sort_by_key(|group| group[0].set().integer(tag::SERIES_NUMBER).unwrap_or(i64::MAX));

        let mut series = Vec::new();
        let mut associated = Vec::new();
        for group in groups {
            let (tiled, untiled) = group.into_iter().partition(|member| member.set().total_size().is_some());
            let slides = slide::assemble(tiled, &mut faults)?;
            // Without a slide, they belong to no scene.
            let owner = Some(if slides.pyramids.is_empty() { usize::MAX } else { series.len() });
            series.extend(slides.pyramids);
            series.extend(stack::assemble(untiled)?);
            for mut image in slides.associated {
                image.owner = owner;
                associated.push(image);
            }
        }
        let scenes = series.len();
        if let [first, _, ..] = &mut series[..] {
            first.partial =
                Some(format!("reading the first of the folder's {scenes} scenes; choose with scene="));
        }
        series.extend(associated);
        if series.is_empty() {
            return faults.into_iter().next().map_or(Ok(None), Err);
        }
        let damage = faults.first().map(|first| {
            let others = Some(faults.len() - 1).filter(|&others| others > 0);
            let others = others.map(|others| format!(" (and {others} more)")).unwrap_or_default();
            error!(Corrupt, "files of the folder are damaged or missing{others}: {first}")
        });
        // A slice is decoded as a frame, which the container's damage does not reach.
        series.iter_mut().for_each(|series| series.warnings.extend(damage.iter().map(Error::to_string)));
        // Nothing is read from it, but it tells whether the folder is remote.
        let source = Source::clone(&members[0].source);
        Ok(Some(Self { format: Format::Dicom, series, damage, source }))
    }
}
