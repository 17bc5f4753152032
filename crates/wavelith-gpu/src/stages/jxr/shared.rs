//! What `jxr.cu` shares with the host.

use crate::stages::pixels::shared::{Target, YccRange};

shared! {
    constants {
        const JXR_THREADS: u32 = 128;
        /// Macroblocks on a side of the patch that a thread block makes.
        const JXR_PATCH: i32 = 2;
        /// The most coded channels of a task: all that a colour transform mixes.
        const JXR_CHANNELS: u32 = 4;
        /// The most output channels that come of them: RGBE and alpha.
        const JXR_OUTPUTS: u32 = 5;
        const JXR_MIX_RGB: u8 = 1;
        const JXR_MIX_CMYK: u8 = 2;
        const JXR_FINISH_RGBE: u8 = 1;
        const JXR_FINISH_YCC: u8 = 2;
    }

    /// `wavelith_jxr::staged::Unit`.
    struct JxrUnit {
        lowpass: [i32; 16],
        step: i32,
        leak_limit: i32,
        start: u16,
        rows: u16,
        width: u16,
        edges: u16,
    }

    /// `wavelith_jxr::conversion::Channel`, with its source counted from the task's first channel.
    struct JxrFormat {
        source: u32,
        bias: i32,
        down: u32,
        up: u32,
        least: i32,
        greatest: i32,
        keep: i32,
        flip: i32,
        sign: i32,
        float_bits: u32,
        mantissa_bits: u32,
        exponent_bias: i32,
    }

    /// Some channels of one codestream. `wavelith_jxr::Part` and its fields explain the rest.
    struct JxrTask {
        /// The staged macroblocks of the area, row by row.
        index: u64 as "const JxrUnit* const*",
        /// One for three channels, if there are so many, and then one for each.
        targets: [Target; 3],
        formats: [JxrFormat; JXR_OUTPUTS as usize],
        ycc: YccRange,
        /// Its first thread block in the launch.
        first_group: u32,
        macroblocks: [u32; 2],
        /// From the corner of the area.
        crop_start: [i32; 2],
        crop_length: [i32; 2],
        doubled: u32,
        gain: i32,
        first_channel: u8,
        channels: u8,
        outputs: u8,
        overlap: u8,
        subsampling: [u8; 2],
        centring: [u8; 2],
        flip: [u8; 2],
        transpose: u8,
        legacy: u8,
        lowpass_only: u8,
        shrink: u8,
        mix: u8,
        finish: u8,
    }

    struct JxrArgs {
        tasks: u64 as "const JxrTask*",
        task_count: u64,
    }
}

/// Checks that a struct here has the layout of the codec's own.
macro_rules! same_layout {
    ($ours:ty, $theirs:ty: $($field:ident)*) => {
        const _: () = {
            assert!(size_of::<$ours>() == size_of::<$theirs>());
            $(assert!(std::mem::offset_of!($ours, $field) == std::mem::offset_of!($theirs, $field));)*
        };
    };
}
same_layout!(JxrUnit, wavelith_jxr::staged::Unit: lowpass step leak_limit start rows width edges);
same_layout!(JxrFormat, wavelith_jxr::conversion::Channel:
    source bias down up least greatest keep flip sign float_bits mantissa_bits exponent_bias);
