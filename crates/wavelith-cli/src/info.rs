//! `wavelith info`.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};
use wavelith::{
    Codec, ColourSpace, ComponentInfo, Error, ErrorKind, Format, ImageFile, ImageInfo, Level, Result,
    StorageOptions,
};

use crate::report::{self, Report, print, printable};
use crate::{Stop, inputs};

/// People are shown this many items of a list, and this many characters of a value. JSON has all.
const MAX_LISTED: usize = 8;
const MAX_VALUE_LEN: usize = 200;

fn colour_name(space: ColourSpace) -> &'static str {
    match space {
        ColourSpace::Gray => "gray",
        ColourSpace::Rgb => "RGB",
        ColourSpace::Ycc => "YCbCr",
        ColourSpace::Cmyk => "CMYK",
        ColourSpace::Lab => "CIELab",
        ColourSpace::Icc => "ICC",
        _ => "unknown",
    }
}

fn all_series(file: &ImageFile) -> impl Iterator<Item = ImageFile> {
    (0..file.series_count()).filter_map(|index| file.series(index).ok())
}

fn all_scenes(file: &ImageFile) -> impl Iterator<Item = ImageFile> {
    (0..file.scene_count()).filter_map(|index| file.scene(index).ok())
}

fn plane_names(file: &ImageFile) -> impl Iterator<Item = &str> {
    (0..file.planes()).map_while(|plane| file.plane_name(plane)).filter(|name| !name.is_empty())
}

fn series_json(file: &ImageFile) -> Value {
    let level = |level: &Level| {
        let (tile_width, tile_height) = level.tile_size();
        json!({
            "width": level.width(), "height": level.height(), "downsample": level.downsample(),
            "tile_width": tile_width, "tile_height": tile_height, "frames": level.frames(),
        })
    };
    json!({
        "name": file.series_name(),
        "planes": file.planes(),
        "axes": file.axes().iter().map(|(name, len)| json!({ "name": name, "length": len })).collect::<Value>(),
        "channel_names": file.channel_names(),
        "plane_names": plane_names(file).collect::<Value>(),
        "levels": file.levels().iter().map(level).collect::<Value>(),
    })
}

/// Each becomes text at once: as values, the pages of a long stack would take far more memory.
fn json_list(views: impl Iterator<Item = ImageFile>) -> String {
    views.map(|view| report::json(&series_json(&view))).collect::<Vec<_>>().join(",")
}

fn as_json(path: &Path, file: &ImageFile, info: &ImageInfo) -> String {
    let metadata = file.metadata();
    let component = |each: &ComponentInfo| json!({ "width": each.width, "height": each.height, "bits": each.bits, "signed": each.signed });
    let properties: Map<_, _> =
        metadata.properties.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
    // A name can come more than once, as comments do.
    let details = info.details.iter().map(|(name, value)| json!({ "name": name, "value": value }));
    let facts = report::json(&json!({
        "file": path.to_string_lossy(),
        "format": file.format().name(),
        "codec": info.codec.name(),
        "obstacle": info.obstacle.as_ref().map(Error::message),
        "width": info.width,
        "height": info.height,
        "channels": info.channels,
        "dtype": info.sample_type.name(),
        "colour_space": info.colour_space.name(),
        "colour_evidence": info.colour_evidence.name(),
        "components": info.components.iter().map(component).collect::<Value>(),
        "max_reduce": info.max_reduce,
        "icc_profile_bytes": info.icc_profile.as_ref().map(Vec::len),
        "frames": file.frames(),
        "microns_per_pixel": metadata.microns_per_pixel,
        "spacing": metadata.spacing,
        "affine": metadata.affine,
        "windows": Some(&metadata.windows).filter(|windows| !windows.is_empty()),
        "crs": metadata.crs,
        "transform": metadata.transform,
        "photometric_interpretation": metadata.photometric_interpretation,
        "rescale_slope": metadata.rescale(0).map(|[slope, _]| slope),
        "rescale_intercept": metadata.rescale(0).map(|[_, intercept]| intercept),
        "properties": properties,
        "details": details.collect::<Value>(),
    }));
    let (series, scenes) = (json_list(all_series(file)), json_list(all_scenes(file)));
    format!(r#"{},"scenes":[{scenes}],"series":[{series}]}}"#, &facts[..facts.len() - 1])
}

/// The first few of `count` items, with commas between them.
fn listed(items: impl Iterator<Item = impl Display>, count: usize) -> String {
    let shown: Vec<_> = items.take(MAX_LISTED).map(|item| item.to_string()).collect();
    shown.join(", ") + if count > MAX_LISTED { ", ..." } else { "" }
}

/// The numbers without the last digits, which are only rounding.
fn joined(numbers: &[f64], separator: &str) -> String {
    numbers.iter().map(|&number| (number as f32).to_string()).collect::<Vec<_>>().join(separator)
}

fn as_text(path: &Path, file: &ImageFile, info: &ImageInfo) -> String {
    let mut lines = vec![printable(path.display())];
    let mut row = |name: &str, value: String| {
        let cut = value.char_indices().nth(MAX_VALUE_LEN).map(|(end, _)| format!("{}...", &value[..end]));
        lines.push(format!("  {:<17} {}", printable(name), printable(cut.unwrap_or(value))));
    };
    let contained = file.format() != Format::Plain;
    let format = match info.codec {
        Codec::Unknown => file.format().to_string(),
        codec if contained => format!("{codec} in {}", file.format()),
        codec => codec.to_string(),
    };
    row("format", format);
    info.obstacle.iter().for_each(|obstacle| row("cannot be decoded", obstacle.to_string()));
    row("size", format!("{} x {}", info.width, info.height));
    row("pixels", format!("{} channel(s) of {}", info.channels, info.sample_type));
    if info.colour_space != ColourSpace::Unknown {
        row(
            "stored colours",
            format!("{}, by the {}", colour_name(info.colour_space), info.colour_evidence.name()),
        );
    }
    let runs = || info.components.chunk_by(PartialEq::eq);
    let run = |run: &[ComponentInfo]| {
        let ComponentInfo { width, height, bits, signed, .. } = run[0];
        format!("{} of {width} x {height} at {bits} bits{}", run.len(), if signed { " signed" } else { "" })
    };
    if info.codec != Codec::Unknown {
        row("components", listed(runs().map(run), runs().count()));
        row("--reduce", format!("up to {}", info.max_reduce));
    }
    for (index, series) in all_series(file).enumerate().take(if contained { MAX_LISTED } else { 0 }) {
        if file.series_count() > 1 {
            let obstacle = series.info().map_or_else(Some, |info| info.obstacle.clone());
            let obstacle = obstacle.map(|error| format!(", cannot be decoded: {error}"));
            row(
                &format!("series {index}"),
                format!("{}{}", series.series_name(), obstacle.unwrap_or_default()),
            );
        }
        if let count @ 2.. = series.planes() {
            let names =
                plane_names(&series).next().map(|_| format!(": {}", listed(plane_names(&series), count)));
            row("planes", format!("{count}{}", names.unwrap_or_default()));
        }
        for (number, level) in series.levels().iter().enumerate() {
            let (size, tile) = ((level.width(), level.height()), level.tile_size());
            let tiles =
                if tile == size { String::new() } else { format!(", tiles of {} x {}", tile.0, tile.1) };
            let scale =
                if number == 0 { String::new() } else { format!(", 1/{:.0} scale", level.downsample()) };
            row(&format!("level {number}"), format!("{} x {}{tiles}{scale}", size.0, size.1));
        }
    }
    if let more @ 1.. = file.series_count().saturating_sub(MAX_LISTED) {
        row("series", format!("{more} more; --json lists them all"));
    }
    for (index, scene) in all_scenes(file).enumerate().take(MAX_LISTED) {
        let (axes, channels, level) = (scene.axes(), scene.channel_names(), &scene.levels()[0]);
        // The rows of a series have said all there is about a scene that is just that series.
        if axes.is_empty()
            && channels.is_empty()
            && file.series(index).is_ok_and(|same| same.scene_index() == Some(index))
        {
            continue;
        }
        let lengths: String = axes.iter().map(|(letter, len)| format!(", {letter}={len}")).collect();
        let name = Some(scene.series_name()).filter(|name| !name.is_empty()).map(|name| format!("{name}: "));
        row(
            &format!("scene {index}"),
            format!("{}{} x {}{lengths}", name.unwrap_or_default(), level.width(), level.height()),
        );
        if !channels.is_empty() {
            row("channels", listed(channels.iter(), channels.len()));
        }
    }
    let metadata = file.metadata();
    let windows = metadata.windows.iter().map(|[centre, width]| format!("centre {centre} width {width}"));
    let facts = [
        ("frames", contained.then(|| file.frames().to_string())),
        (
            "microns per pixel",
            metadata.microns_per_pixel.map(|[x, y]| format!("{} x {}", x as f32, y as f32)),
        ),
        ("spacing", metadata.spacing.as_ref().map(|spacing| joined(spacing, " x ") + " mm")),
        ("affine", metadata.affine.map(|rows| rows.map(|row| joined(&row, " ")).join("; "))),
        ("windows", (!metadata.windows.is_empty()).then(|| listed(windows, metadata.windows.len()))),
        ("crs", metadata.crs.clone()),
        ("transform", metadata.transform.map(|numbers| numbers.map(|number| number.to_string()).join(", "))),
        ("photometric", metadata.photometric_interpretation.clone()),
        (
            "rescale",
            metadata.rescale(0).map(|[slope, intercept]| format!("slope {slope}, intercept {intercept}")),
        ),
        ("ICC profile", info.icc_profile.as_ref().map(|profile| format!("{} bytes", profile.len()))),
    ];
    facts
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .for_each(|(name, value)| row(name, value));
    info.details.iter().for_each(|(name, value)| row(name, value.clone()));
    metadata.properties.iter().for_each(|(name, value)| row(name, value.clone()));
    lines.join("\n")
}

pub fn run(
    paths: &[PathBuf],
    scene: Option<usize>,
    storage: &StorageOptions,
    json: bool,
    report: &Report,
) -> Result<(), Stop> {
    let inputs = inputs::list_for_scene(paths, scene, storage, report);
    let mut described = inputs::open_each(&inputs, report).filter_map(|(input, file)| {
        let path = &input.path;
        let fail = |error: &Error| input.fail(report, error);
        let file = file.choose(None, scene).inspect_err(fail).ok()?;
        file.damage().inspect(|damage| report.warn(path, damage));
        let info = file.try_metadata().and(file.info()).inspect_err(fail).ok()?;
        // A kind of file that is not read is a fact to report, and a damaged one is a failure too.
        info.obstacle.iter().filter(|obstacle| obstacle.kind() != ErrorKind::Unsupported).for_each(fail);
        Some(if json { as_json(path, &file, info) } else { as_text(path, &file, info) })
    });
    if !json {
        return described.try_for_each(print);
    }
    // The array is printed as it goes, a file to a line, so that a large folder takes no memory.
    let mut described = described.peekable();
    print("[")?;
    while let Some(object) = described.next() {
        print(object + if described.peek().is_some() { "," } else { "" })?;
    }
    print("]")
}
