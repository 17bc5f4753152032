//! The factors of the irreversible wavelet and colour transform.

/// Delta, gamma, beta and alpha of the 9/7 (T.800 Table F.4), in the order of synthesis.
pub const LIFTING: [f32; 4] = [0.443_506_87, 0.882_911_1, -0.052_980_117, -1.586_134_3];

/// The ICT's factors (T.800 G.3): Cr in red, Cb and Cr taken from green, Cb in blue.
pub const ICT: [f32; 4] = [1.402, 0.344_136, 0.714_136, 1.772];
