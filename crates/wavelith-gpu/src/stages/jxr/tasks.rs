//! The tasks of the `jxrPixels` kernel.

use bytemuck::Zeroable;
use wavelith_core::output::Output;
use wavelith_jxr::Part;
use wavelith_jxr::conversion::{Finish, Mix};

use super::shared::{
    JXR_CHANNELS, JXR_FINISH_RGBE, JXR_FINISH_YCC, JXR_MIX_CMYK, JXR_MIX_RGB, JXR_PATCH, JXR_REACH,
    JxrFormat, JxrTask,
};
use crate::stages::pixels::{Surface, groups};

/// How many macroblocks around a patch the kernel reads.
pub fn reach(part: &Part) -> usize {
    match part.transform.overlap {
        2 => JXR_REACH as usize,
        overlap => usize::from(overlap > 0 || part.transform.subsampling[0] > 0),
    }
}

pub fn turns(task: &JxrTask) -> u32 {
    task.macroblocks[1].div_ceil(task.turn_rows)
}

/// In each turn.
pub fn thread_blocks(task: &JxrTask) -> u32 {
    task.macroblocks[0].div_ceil(JXR_PATCH as u32) * task.turn_rows.div_ceil(JXR_PATCH as u32)
}

/// Adds the tasks of a codestream whose index of macroblocks is at `index`, and gets `turn_rows` rows in each turn.
pub fn push(
    tasks: &mut Vec<JxrTask>,
    part: &Part,
    index: u64,
    turn_rows: usize,
    surface: Surface,
    output: &Output,
) {
    let (transform, conversion) = (&part.transform, &part.conversion);
    let macroblocks = part.area.each_ref().map(|side| side.len() as u32);
    let corner = |axis: usize| (part.area[axis].start * 16) >> transform.reduce();
    let common = JxrTask {
        index,
        macroblocks,
        turn_rows: turn_rows as u32,
        reach: reach(part) as u32,
        crop_start: [0, 1].map(|axis| (part.crop[axis].start - corner(axis)) as i32),
        crop_length: part.crop.each_ref().map(|side| side.len() as i32),
        doubled: transform.doubled,
        gain: transform.gain,
        overlap: transform.overlap as u8,
        subsampling: transform.subsampling.map(|halvings| halvings as u8),
        centring: transform.centring,
        flip: part.orientation.flip.map(u8::from),
        transpose: part.orientation.transpose.into(),
        legacy: transform.legacy.into(),
        lowpass_only: transform.lowpass_only.into(),
        shrink: transform.shrink as u8,
        ..JxrTask::zeroed()
    };
    let mut first_output = part.first_channel;
    for outputs in conversion.channels.chunk_by(|a, b| a.source / JXR_CHANNELS == b.source / JXR_CHANNELS) {
        let first = outputs[0].source / JXR_CHANNELS * JXR_CHANNELS;
        let mut task = JxrTask {
            first_channel: first as u8,
            channels: (transform.channels as u32 - first).min(JXR_CHANNELS) as u8,
            outputs: outputs.len() as u8,
            ..common
        };
        for (format, &channel) in task.formats.iter_mut().zip(outputs) {
            *format = JxrFormat { source: channel.source - first, ..bytemuck::cast(channel) };
        }
        for (target, channels) in task.targets.iter_mut().zip(groups(outputs.len(), |start| start == 0)) {
            *target = surface.target(
                first_output + channels.start..first_output + channels.end,
                [0, 0],
                Some(output),
            );
        }
        if first == 0 {
            task.mix = match conversion.mix {
                Mix::None => 0,
                Mix::Rgb => JXR_MIX_RGB,
                Mix::Cmyk => JXR_MIX_CMYK,
            };
            match conversion.finish {
                Finish::None => {}
                Finish::Rgbe => task.finish = JXR_FINISH_RGBE,
                Finish::Ycc(ycc) => (task.finish, task.ycc) = (JXR_FINISH_YCC, ycc.into()),
            }
        }
        tasks.push(task);
        first_output += outputs.len();
    }
}
