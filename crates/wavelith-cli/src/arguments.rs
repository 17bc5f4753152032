//! The command line and its help.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum};
use wavelith::{Colour, DecodeOptions, Decoder, Device, Region, StorageOptions};

use crate::Stop;
use crate::operations::Operations;
use crate::output::OutputFormat;

const EXAMPLES: &str = "\
Examples:
  wavelith decode photo.jp2 -o photo.png
  wavelith info slide.svs
  wavelith bench tiles/ --device cuda

Exit status: 0 if all went well, 1 if an input failed, 2 for wrong usage.";

const DECODE_EXAMPLES: &str = "\
Examples:
  wavelith decode photo.jp2 -o photo.png
  wavelith decode series/ -o arrays/ --format npy --device cuda
  wavelith decode cine.dcm --frame 12 -o frame.tiff
  wavelith decode slide.svs --level 1 --region 2000,1000,512,512 -o patch.png
  wavelith decode scene.jp2 --reduce 4 -o overview.tiff
  wavelith decode ct.dcm --voi 40,400 --dtype uint8 --resize 256,256 -o ct.png";

/// Decodes DICOM, TIFF, whole slides, CZI, JPEG, JPEG 2000 and JPEG XR, on the GPU or the CPU.
#[derive(Debug, Parser)]
#[command(name = "wavelith", bin_name = "wavelith", version, after_help = EXAMPLES)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Debug, Args)]
pub struct Storage {
    /// For inputs that are URLs: a setting such as anon=true, region=us-west-2 or endpoint=URL. May be repeated
    #[arg(long, value_name = "NAME=VALUE")]
    storage_option: Vec<String>,
}

impl Storage {
    /// A missing `=` is not left to clap, which would quote what may be a secret.
    pub fn options(&self) -> Result<StorageOptions, Stop> {
        let options = self.storage_option.iter().map(|option| option.split_once('='));
        options.collect::<Option<_>>().ok_or_else(|| Stop::Usage("--storage-option takes NAME=VALUE".into()))
    }
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Decode files to PNG, TIFF or NumPy arrays
    #[command(after_help = DECODE_EXAMPLES)]
    Decode(Box<Decode>),
    /// Describe files without decoding them
    Info {
        /// Files, URLs, or folders of files
        #[arg(required = true, value_name = "FILE")]
        files: Vec<PathBuf>,
        /// Print a JSON array with an object for each file
        #[arg(long)]
        json: bool,
        /// Describe this scene. A folder of DICOM files is then one input
        #[arg(long, value_name = "K")]
        scene: Option<usize>,
        #[command(flatten)]
        storage: Storage,
    },
    /// List the devices that can decode
    Devices {
        /// Print a JSON array with an object for each device
        #[arg(long)]
        json: bool,
    },
    /// Time one batch, from coded bytes in host memory to pixels in the device's memory
    Bench(Bench),
}

#[derive(Debug, Args)]
pub struct Machine {
    /// Where to decode: auto, cpu, cuda or cuda:N
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// Host threads; 0 is one for each processor
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u16).range(..=4096))]
    threads: u16,
}

impl Machine {
    pub fn with_threads(&self, decoder: Decoder) -> Decoder {
        decoder.with_threads(self.threads.into())
    }
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum ColourChoice {
    /// As the file says
    Auto,
    /// As the codestream gives them
    Unchanged,
    /// Convert from YCbCr to RGB
    Ycc,
}

#[derive(Debug, Args)]
pub struct Decode {
    /// Files, URLs, or folders of files. Formats are told by content
    #[arg(required = true, value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// A file, - for standard output, or a folder (existing, or ending in /) that gets <stem>.<format> for each input
    #[arg(short, long, value_name = "OUT")]
    pub output: PathBuf,
    /// The output format [default: OUT's extension, or tiff for a folder]
    #[arg(long, ignore_case = true)]
    pub format: Option<OutputFormat>,
    #[command(flatten)]
    pub machine: Machine,
    /// Only the K-th stored codestream, from 0: a DICOM frame, a TIFF tile or a CZI subblock
    #[arg(long, value_name = "K", conflicts_with = "plane")]
    pub frame: Option<usize>,
    /// The TIFF page or CZI scene, as `info` numbers them [default: 0]
    #[arg(long, value_name = "S")]
    pub series: Option<usize>,
    /// The OME image, CZI scene or series of a DICOM folder, with all its planes
    #[arg(long, value_name = "K", conflicts_with = "series")]
    pub scene: Option<usize>,
    /// Only this plane of a stack: a DICOM frame, or a CZI channel, depth and time
    #[arg(long, value_name = "P")]
    pub plane: Option<usize>,
    /// The pyramid level; 0 is the largest
    #[arg(long, value_name = "L", default_value_t = 0)]
    pub level: usize,
    /// Only this rectangle, in pixels of the level before --reduce
    #[arg(long, value_name = "X,Y,W,H", value_parser = region)]
    pub region: Option<Region>,
    /// Halve the resolution N times; auto takes the smallest stored one that suits --resize
    #[arg(long, value_name = "N", default_value = "0", value_parser = reduce)]
    reduce: Reduce,
    /// Each component at its own size, with no palette, upsampling or colour conversion
    #[arg(long)]
    raw: bool,
    /// How to read the colour channels
    #[arg(long, visible_alias = "color", default_value = "auto")]
    colour: ColourChoice,
    /// Decode what there is of damaged files, with warnings
    #[arg(long)]
    lenient: bool,
    /// Refuse an output of more bytes than this [default: 4 GiB, or 1 TiB for a level that is written in strips]
    #[arg(long, value_name = "N")]
    pub max_bytes: Option<u64>,
    #[command(flatten)]
    pub storage: Storage,
    #[command(flatten)]
    pub operations: Operations,
}

#[derive(Clone, Copy, Debug)]
enum Reduce {
    Times(u8),
    Auto,
}

fn reduce(text: &str) -> Result<Reduce, std::num::ParseIntError> {
    if text == "auto" { Ok(Reduce::Auto) } else { text.parse().map(Reduce::Times) }
}

impl Decode {
    pub fn options(&self) -> DecodeOptions {
        let colour = match self.colour {
            ColourChoice::Auto => Colour::Auto,
            ColourChoice::Unchanged => Colour::Unchanged,
            ColourChoice::Ycc => Colour::Ycc,
        };
        let mut options = match self.reduce {
            Reduce::Times(times) => DecodeOptions::new().with_reduce(times),
            Reduce::Auto => DecodeOptions::new().with_auto_reduce(true),
        };
        options.region = self.region;
        options.max_bytes = self.max_bytes.unwrap_or(options.max_bytes);
        let options = options.with_raw(self.raw).with_colour(colour).with_lenient(self.lenient);
        self.operations.added_to(options)
    }
}

fn region(text: &str) -> Result<Region, &'static str> {
    match text.split(',').map(|number| number.trim().parse()).collect::<Result<Vec<u32>, _>>().as_deref() {
        Ok(&[x, y, width, height]) if width > 0 && height > 0 => Ok(Region::new(x, y, width, height)),
        _ => Err("expected four whole numbers with a width and height above 0, such as 0,0,512,512"),
    }
}

#[derive(Debug, Args)]
pub struct Bench {
    /// Files, or folders of them. A DICOM, TIFF or CZI file stands for all its frames
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    #[command(flatten)]
    pub machine: Machine,
    /// Take only the first N images, by file name [default: all]
    #[arg(long, value_name = "N")]
    pub batch: Option<NonZeroUsize>,
    /// Also time copying the pixels from the GPU to host memory
    #[arg(long)]
    pub to_host: bool,
    /// Also run one round with the GPU's stages one after another, and show the time of each
    #[arg(long)]
    pub stages: bool,
    /// Cap the GPU's scratch memory
    #[arg(long, value_name = "BYTES")]
    pub scratch_budget: Option<usize>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}
