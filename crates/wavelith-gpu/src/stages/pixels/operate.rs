//! The `operate` kernel: what it shares with the host, its tasks, and its tables on the device.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock, Weak};

use bytemuck::{Zeroable, cast_slice};
use wavelith_core::pixels::tone::{self, Curve};
use wavelith_core::pixels::{Group, MAX_CURVES, Operations, Table, channels, icc, resize};
use wavelith_cuda::{CudaDeviceBuffer, Result};

use super::Surface;
use super::shared::{Target, TaskArgs, WARP_SIZE};
use crate::pipeline::engine::Engine;

shared! {
    constants {
        const OPERATE_THREADS: u32 = 256;
        /// The rows of the result that a thread block makes.
        const OPERATE_ROWS: u32 = 32;
        const CURVE_LINE: u32 = 0;
        const CURVE_RAMP: u32 = 1;
        const CURVE_SIGMOID: u32 = 2;
        const CURVE_LOOKUP: u32 = 3;
        const MAX_EXPONENT: f32 = tone::MAX_EXPONENT;
        const EXP2_OF6: f32 = tone::EXP2[0];
        const EXP2_OF5: f32 = tone::EXP2[1];
        const EXP2_OF4: f32 = tone::EXP2[2];
        const EXP2_OF3: f32 = tone::EXP2[3];
        const EXP2_OF2: f32 = tone::EXP2[4];
        const EXP2_OF1: f32 = tone::EXP2[5];
        const RED_IN_GRAY: f32 = channels::GRAY[0];
        const GREEN_IN_GRAY: f32 = channels::GRAY[1];
        const BLUE_IN_GRAY: f32 = channels::GRAY[2];
        const COLOUR_GRID: u32 = icc::GRID as u32;
        const WEIGHTS_HEADER: u32 = resize::HEADER as u32;
    }

    /// A [`Curve`].
    struct ToneCurve {
        entries: u64 as "const float*",
        kind: u32,
        /// From one channel's entries to the next one's.
        list_stride: u32,
        /// Its start, centre or first value; or a line's intercept.
        start: f32,
        /// Its gain or slope; or the number of its last entry.
        gain: f32,
    }

    /// A [`Group`] of an image's [`Operations`], whose fields explain these.
    struct OperateTask {
        /// The first sample of each channel to read.
        picks: [u64; 4],
        row_stride: u64,
        weights: [u64; 2],
        /// Null if there are none.
        colours: u64 as "const float*",
        curves: [ToneCurve; 6],
        target: Target,
        strides: [u32; 2],
        width: u32,
        height: u32,
        /// Its first thread block in the launch.
        first_group: u32,
        pixel_stride: u32,
        range: [f32; 2],
        full: f32,
        to_grid: f32,
        padding: [f32; 3],
        source_type: u8,
        pick_count: u8,
        curve_count: u8,
        rounds: u8,
    }
}

const _: () = assert!(MAX_CURVES == 6);

kernels! {
    OPERATE = "operate" {
        operate: Operate = "operate"(TaskArgs),
    }
}

type Uploaded = (Weak<[f32]>, CudaDeviceBuffer);

/// What a session keeps for the pixel operations.
#[derive(Debug, Default)]
pub struct Operator {
    /// The device's copy of each table, by the table's address, which the weak pointer keeps from reuse.
    tables: RwLock<HashMap<usize, Uploaded>>,
}

impl Operator {
    /// The device's copy of a table.
    pub fn table(&self, engine: &Engine, table: &Table) -> Result<CudaDeviceBuffer> {
        let key = table.as_ptr().addr();
        if let Some((_, buffer)) = self.tables.read().unwrap_or_else(PoisonError::into_inner).get(&key) {
            return Ok(buffer.clone());
        }
        let (buffer, _) = engine.upload([cast_slice(table)])?;
        let mut tables = self.tables.write().unwrap_or_else(PoisonError::into_inner);
        if tables.len() == tables.capacity() {
            tables.retain(|_, (table, _)| table.strong_count() > 0);
        }
        tables.insert(key, (Arc::downgrade(table), buffer.clone()));
        Ok(buffer)
    }
}

/// The task of a group, and its thread blocks. `address` gives that of a table on the device.
pub fn task(
    operations: &Operations,
    group: &Group,
    from: Surface,
    to: Surface,
    mut address: impl FnMut(&Table) -> Result<u64>,
) -> Result<(OperateTask, u32)> {
    let Operations { steps, weights, rounding, .. } = operations;
    let first = from.channel(0, [0, 0]);
    let mut task = OperateTask {
        row_stride: first.row_stride as u64,
        pixel_stride: first.pixel_stride as u32,
        weights: [address(&weights[0].table)?, address(&weights[1].table)?],
        strides: weights.each_ref().map(|weights| weights.stride as u32),
        target: to.target(group.outputs.clone(), [0, 0], Some(&operations.output)),
        width: to.layout.width(),
        height: to.layout.height(),
        range: rounding.unwrap_or_default(),
        rounds: rounding.is_some().into(),
        full: steps.full,
        to_grid: (icc::GRID - 1) as f32 / steps.full,
        source_type: from.layout.sample_type() as u8,
        pick_count: group.picks.len() as u8,
        curve_count: steps.curves.len() as u8,
        ..OperateTask::zeroed()
    };
    task.picks
        .iter_mut()
        .zip(&group.picks)
        .for_each(|(slot, &pick)| *slot = from.channel(pick, [0, 0]).address);
    task.padding[..group.outputs.len()].copy_from_slice(&operations.padding[group.outputs.clone()]);
    if let Some(colours) = steps.colours.as_ref().filter(|_| group.outputs.start == 0) {
        task.colours = address(colours.table())?;
    }
    for (slot, curve) in task.curves.iter_mut().zip(&steps.curves) {
        let plain = |kind, start, gain| ToneCurve { kind, start, gain, ..ToneCurve::zeroed() };
        *slot = match *curve {
            Curve::Line { slope, intercept } => plain(CURVE_LINE, intercept, slope),
            Curve::Ramp { start, gain } => plain(CURVE_RAMP, start, gain),
            Curve::Sigmoid { centre, gain } => plain(CURVE_SIGMOID, centre, gain),
            Curve::Lookup { first, ref entries, lists } => {
                let len = entries.len() / lists;
                let list_stride = if lists == 1 { 0 } else { len as u32 };
                ToneCurve {
                    entries: address(entries)?,
                    list_stride,
                    ..plain(CURVE_LOOKUP, first, (len - 1) as f32)
                }
            }
        };
    }
    Ok((task, task.width.div_ceil(WARP_SIZE) * task.height.div_ceil(OPERATE_ROWS)))
}
