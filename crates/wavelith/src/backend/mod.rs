//! The two back ends, and the choice between them.

pub mod auto;
pub mod cpu;
