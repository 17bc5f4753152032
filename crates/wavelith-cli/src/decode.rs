//! `wavelith decode`: one thread opens files and groups them, and a few decode and write the groups.

use std::collections::{HashMap, HashSet, VecDeque};
use std::ffi::OsStr;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};

use rayon::prelude::*;
use wavelith::{
    DecodeOptions, DecodedImage, Decoder, Error, ErrorKind, Format, ImageFile, ImageInfo, Item, Result,
    StorageOptions,
};

use crate::Stop;
use crate::arguments::Decode;
use crate::georeference::Georeference;
use crate::inputs::{self, Input};
use crate::output::{OutputFormat, Picture, Streamed, is_own_tiff, is_standard_output};
use crate::report::Report;
use crate::strips::Strips;

/// Groups in work at once, so that one is read while another is decoded and a third is written.
const WORKERS: usize = 3;
/// The pixel bytes in a group. A larger file is a group of its own, and is worked on alone.
const GROUP_BYTES: u64 = 128 << 20;
/// The files in a group. Their outputs, which are open at once, stay well under the usual limits.
const GROUP_FILES: usize = 56;
/// The planes in a group, and in one call of the decoder, which holds the plans of all.
const BATCH_PLANES: usize = 4096;
/// Threads that write: one for each file of a group.
const MAX_WRITERS: usize = GROUP_FILES;
/// Warnings shown for one file.
const MAX_WARNINGS: usize = 10;

const NEEDS_FOLDER: &str =
    "several inputs need a folder as output; end its name with /, or choose a DICOM folder's --scene";

/// One input, open and with an output of its own.
struct Task<'a> {
    input: &'a Input,
    file: ImageFile,
    output: PathBuf,
    /// The planes to stack, unless one frame or plane was chosen.
    planes: usize,
    /// About the bytes of their pixels.
    bytes: u64,
    /// How they are cut, if they are too large to hold.
    strips: Option<Strips>,
}

impl Task<'_> {
    fn fits_beside(&self, group: &[Self]) -> bool {
        group.len() < GROUP_FILES
            && self.bytes <= GROUP_BYTES - group.iter().map(|task| task.bytes).sum::<u64>()
            && self.planes <= BATCH_PLANES - group.iter().map(|task| task.planes).sum::<usize>()
    }
}

/// Chooses the output of each input.
struct Names<'a> {
    output: &'a Path,
    into_folder: bool,
    format: OutputFormat,
    taken: HashMap<PathBuf, &'a Path>,
    /// The inputs that an output could replace.
    inputs_at_risk: HashSet<PathBuf>,
}

impl<'a> Names<'a> {
    fn new(arguments: &'a Decode) -> Result<Self, Stop> {
        let output = &arguments.output;
        let last = output.as_os_str().as_encoded_bytes().last();
        let is_folder = output.is_dir() || last.is_some_and(|&byte| std::path::is_separator(byte.into()));
        let into_folder = is_folder && !is_standard_output(output);
        let usage = |problem: &str| Stop::Usage(format!("{}: {problem}", output.display()));
        if is_standard_output(output) && std::io::stdout().is_terminal() {
            return Err(usage("standard output is a terminal; send it to a file or a pipe"));
        }
        if !into_folder
            && (arguments.files.len() > 1 || (arguments.files[0].is_dir() && arguments.scene.is_none()))
        {
            return Err(usage(NEEDS_FOLDER));
        }
        let format = match (arguments.format, OutputFormat::of(output)) {
            (chosen, _) if into_folder => chosen.unwrap_or(OutputFormat::Tiff),
            (None, _) if is_standard_output(output) => return Err(usage("standard output needs --format")),
            (Some(chosen), Some(named)) if chosen != named => return Err(usage("its extension contradicts --format")),
            (chosen, named) => chosen.or(named).ok_or_else(|| {
                usage("end the output's name in .png, .tiff, .npy or .npz, or in / for a folder, or give --format")
            })?,
        };
        Ok(Self { output, into_folder, format, taken: HashMap::new(), inputs_at_risk: HashSet::new() })
    }

    /// Where the output is a folder, the file in it for an input of this stem.
    fn in_folder(&self, stem: &OsStr) -> PathBuf {
        let mut name = stem.to_owned();
        name.push(format!(".{}", self.format.extension()));
        self.output.join(name)
    }

    /// Whether a file is what an earlier run wrote for an input of the same stem.
    fn is_earlier_output(&self, path: &Path) -> bool {
        let output = self.in_folder(path.file_stem().unwrap_or_default()).canonicalize();
        self.into_folder
            && output.is_ok_and(|output| path.canonicalize().is_ok_and(|own| own == output))
            && is_own_tiff(path)
    }

    fn protect(&mut self, inputs: &[Input]) {
        let is_unread = |error: Error| matches!(error.kind(), ErrorKind::Io | ErrorKind::OutOfMemory);
        let at_risk = |path: &&PathBuf| {
            let may_be_image = || path.exists() && wavelith::open(path).err().is_none_or(is_unread);
            !self.into_folder || (OutputFormat::of(path) == Some(self.format) && may_be_image())
        };
        let paths = inputs.iter().map(|input| &input.path).filter(at_risk);
        self.inputs_at_risk = paths.filter_map(|path| path.canonicalize().ok()).collect();
        // The DICOM files of a folder that is one input are inputs too.
        let is_member = |output: &PathBuf| {
            output.parent().is_some_and(|folder| self.inputs_at_risk.contains(folder))
                && output.is_file()
                && wavelith::open(output).is_ok_and(|file| file.format() == Format::Dicom)
        };
        let member = self.output.canonicalize().ok().filter(is_member);
        self.inputs_at_risk.extend(member);
    }

    fn claim(&mut self, input: &'a Input) -> Result<PathBuf> {
        let output = if self.into_folder { self.in_folder(input.stem()) } else { self.output.to_owned() };
        let refuse = |why: String| Err(refusal(format!("its output, {}, {why}", output.display())));
        if let Some(other) = self.taken.get(&output) {
            return refuse(format!("is already that of {}", other.display()));
        }
        if !self.inputs_at_risk.is_empty()
            && output.canonicalize().is_ok_and(|real| self.inputs_at_risk.contains(&real))
        {
            return refuse("would replace an input".into());
        }
        self.taken.insert(output.clone(), &input.path);
        Ok(output)
    }
}

fn refusal(message: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

struct Run<'a> {
    arguments: &'a Decode,
    options: DecodeOptions,
    format: OutputFormat,
    decoder: Decoder,
    writers: rayon::ThreadPool,
    report: &'a Report,
}

impl<'a> Run<'a> {
    fn task(&self, input: &'a Input, file: &ImageFile, names: &mut Names<'a>) -> Result<Task<'a>> {
        let Decode { frame, plane, level, series, scene, .. } = *self.arguments;
        let file = file.choose(series, scene)?;
        let is_one = frame.or(plane).is_some() || !self.arguments.operations.planes.is_empty();
        let planes = if is_one { 1 } else { file.planes() };
        if planes > 1 && self.format == OutputFormat::Png {
            let advice = "choose one with --plane or --frame, or write tiff or npy";
            return Err(refusal(format!("a PNG file cannot hold its {planes} planes: {advice}")));
        }
        let strips = match self.items(&file, 1)[..] {
            [first] if self.format.can_stream() => {
                Strips::new(&file, first, planes, self.arguments, &self.options)?
            }
            _ => None,
        };
        let bytes = if strips.is_some() {
            u64::MAX
        } else if planes > 1 {
            file.stack_layout(level, &self.options)?.byte_len() as u64
        } else {
            self.about_bytes(&file)?
        };
        // The output's profile and georeference come from these, and must not get lost to a failed read.
        wavelith::strictly(|| Ok((file.info().ok(), file.metadata())))?;
        let output = names.claim(input)?;
        let is_picture = |other: ImageFile| {
            other.scene_index().is_some() && other.info().is_ok_and(|info| info.obstacle.is_none())
        };
        let has_others =
            || (1..file.series_count().min(8)).any(|index| file.series(index).is_ok_and(is_picture));
        let is_page_of_stack = || file.scene(0).is_ok_and(|scene| scene.planes() > file.planes());
        let path = &input.path;
        // Decoding itself warns of a file's first series if that is only a part of a scene.
        if series.or(scene).or(frame).is_none() && file.default_warning().is_none() {
            if has_others() || is_page_of_stack() {
                let count = file.series_count();
                self.report
                    .warn(path, format_args!("decoding the first of {count} series; choose with --series"));
            } else if let count @ 2.. = file.scene_count() {
                self.report
                    .warn(path, format_args!("decoding the first of {count} scenes; choose with --scene"));
            }
        }
        Ok(Task { input, file, output, planes, bytes, strips })
    }

    /// About the bytes of one plane or frame. The exact number would mean parsing the whole file twice.
    fn about_bytes(&self, file: &ImageFile) -> Result<u64> {
        let level = file.level(self.arguments.level)?;
        let (width, height) = match (self.options.region, self.arguments.frame) {
            (Some(region), _) => (region.width, region.height),
            (None, Some(_)) => level.tile_size(),
            (None, None) => (level.width(), level.height()),
        };
        let pixels = (u64::from(width) * u64::from(height)).unbounded_shr(2 * u32::from(self.options.reduce));
        // Damage that hides the pixel type is reported by the decoding itself.
        let pixel = file.info().map_or(1, |info| info.channels * info.sample_type.size());
        Ok(pixels.saturating_mul(pixel as u64))
    }

    /// An item for each of the first `planes` that are chosen.
    fn items<'t>(&'t self, file: &'t ImageFile, planes: usize) -> Vec<Item<'t>> {
        let Decode { frame, plane, level, .. } = *self.arguments;
        let item = file.item().with_level(level);
        let operations = &self.arguments.operations;
        let items = match (frame, plane) {
            (Some(frame), _) => vec![item.with_frame(frame)],
            (_, Some(plane)) => vec![item.with_plane(plane)],
            _ if !operations.planes.is_empty() => vec![item.with_planes(&operations.planes)],
            _ => file.plane_items(level).take(planes).collect(),
        };
        items.into_iter().map(|item| operations.narrow(item, self.arguments.region)).collect()
    }

    /// Each task's planes, or its first failure.
    fn decode(&self, group: &[Task]) -> Vec<Result<Vec<DecodedImage>>> {
        let items: Vec<_> = group.iter().flat_map(|task| self.items(&task.file, task.planes)).collect();
        let images =
            items.chunks(BATCH_PLANES).flat_map(|batch| self.decoder.decode_batch(batch, &self.options));
        // Only a task that is alone takes several calls, and it stops at a failure.
        if let [_] = group {
            return vec![images.collect()];
        }
        let mut images: VecDeque<_> = images.collect();
        group.iter().map(|task| images.drain(..task.planes).collect()).collect()
    }

    fn work(&self, group: &[Task]) {
        let finish = |task: &Task, outcome: Result<()>| {
            if let Err(error) = outcome {
                task.input.fail(self.report, error);
            }
            self.report.advance();
        };
        if let [task @ Task { strips: Some(strips), .. }] = group {
            return finish(task, self.stream(task, strips));
        }
        let stacks = self.decode(group);
        let write = |(task, stack): (&Task, Result<Vec<DecodedImage>>)| {
            finish(task, stack.and_then(|stack| self.write(task, &stack)));
        };
        self.writers.install(|| group.par_iter().zip(stacks).for_each(write));
    }

    /// What an output says beside its samples. `size` is its width and height, if it is held whole.
    fn describe<'t>(
        &self,
        task: &'t Task,
        size: Option<(u32, u32)>,
    ) -> (Option<ImageInfo>, Georeference<'t>) {
        // Raw components are in no colour space.
        let info = task.file.info().ok().filter(|_| !self.options.raw);
        let info = info.map(|info| self.arguments.operations.colours(info));
        let has_tags = self.format == OutputFormat::Tiff;
        let georeference =
            has_tags.then(|| Georeference::new(&task.file, self.arguments, &self.options, size));
        (info, georeference.unwrap_or_default())
    }

    fn write(&self, task: &Task, stack: &[DecodedImage]) -> Result<()> {
        let layout = stack[0].layout();
        let (info, georeference) = self.describe(task, Some((layout.width(), layout.height())));
        self.format.write(&Picture::new(stack, info.as_ref(), georeference)?, &task.output)?;
        self.warn(task, stack.iter().flat_map(DecodedImage::warnings));
        Ok(())
    }

    fn stream(&self, task: &Task, strips: &Strips) -> Result<()> {
        let (info, georeference) = self.describe(task, None);
        // What is wrong with the whole file comes with every strip.
        let mut seen = HashSet::new();
        let mut warnings = Vec::new();
        strips.decode(&self.items(&task.file, task.planes), &self.decoder, &self.options, |decoded| {
            let mut noted = decoded.enumerate().map(|(done, strip)| {
                self.report.show_strips(done, strips.count());
                let own = strip.iter().flat_map(DecodedImage::warnings);
                warnings.extend(own.filter(|&warning| seen.insert(warning.clone())).cloned());
                strip
            });
            self.format.stream(
                Streamed { extent: strips.extent, strips: &mut noted, info: info.as_ref(), georeference },
                &task.output,
            )
        })?;
        self.warn(task, warnings.iter());
        Ok(())
    }

    fn warn<'w>(&self, task: &Task, mut warnings: impl Iterator<Item = &'w String>) {
        warnings.by_ref().take(MAX_WARNINGS).for_each(|warning| self.report.warn(&task.input.path, warning));
        if let more @ 1.. = warnings.count() {
            self.report.warn(&task.input.path, format_args!("and {more} more"));
        }
    }

    /// Works through groups in parallel, and returns when they are all written.
    fn work_through(&self, groups: impl Iterator<Item = Vec<Task<'a>>>) {
        let (sender, receiver) = mpsc::sync_channel::<Vec<Task>>(0);
        // Only workers hold the receiver, so sending cannot wait for ever on workers that have died.
        let mut receivers = std::iter::repeat_n(Arc::new(Mutex::new(receiver)), WORKERS);
        std::thread::scope(|scope| {
            for group in groups {
                if let Some(receiver) = receivers.next() {
                    let next = move || receiver.lock().unwrap_or_else(PoisonError::into_inner).recv().ok();
                    scope.spawn(|| std::iter::from_fn(next).for_each(|group| self.work(&group)));
                }
                sender.send(group).expect("a worker is alive");
            }
            drop(sender);
        });
    }

    fn all(&self, inputs: &'a [Input], mut names: Names<'a>) {
        let tasks = inputs::open_each(inputs, self.report).filter_map(|(input, file)| {
            let task =
                self.task(input, &file, &mut names).inspect_err(|error| input.fail(self.report, error));
            task.inspect_err(|_| self.report.advance()).ok()
        });
        let mut tasks = tasks.peekable();
        while tasks.peek().is_some() {
            self.work_through(std::iter::from_fn(|| {
                let mut group = Vec::new();
                while let Some(task) = tasks.next_if(|task| task.fits_beside(&group)) {
                    group.push(task);
                }
                (!group.is_empty()).then_some(group)
            }));
            if let Some(large) = tasks.next() {
                self.work(&[large]);
            }
        }
    }
}

pub fn run(arguments: &Decode, storage: &StorageOptions, report: &Report) -> Result<(), Stop> {
    let mut names = Names::new(arguments)?;
    let decoder = arguments.machine.with_threads(Decoder::new(arguments.machine.device)?);
    let inputs =
        inputs::without_previews(inputs::list_for_scene(&arguments.files, arguments.scene, storage, report));
    let inputs = inputs::without_namesakes(inputs, |path| names.is_earlier_output(path));
    if !names.into_folder && inputs.iter().any(Input::is_from_folder) {
        return Err(Stop::Usage(format!("{}: {NEEDS_FOLDER}", arguments.output.display())));
    }
    if names.into_folder {
        let made = std::fs::create_dir_all(&arguments.output);
        made.map_err(|error| Error::from(error).context(arguments.output.display()))?;
    }
    names.protect(&inputs);
    let writers = decoder.threads().min(inputs.len()).clamp(1, MAX_WRITERS);
    let writers = rayon::ThreadPoolBuilder::new().num_threads(writers).build();
    let writers = writers.map_err(std::io::Error::other)?;
    let run = Run { arguments, options: arguments.options(), format: names.format, decoder, writers, report };
    report.with_progress(inputs.len(), || run.all(&inputs, names));
    Ok(())
}
