//! The rules for calling the driver, and for what must wait for what. Nothing here is public.

pub mod capture;
pub mod consumers;
pub mod history;
pub mod native;
pub mod queue;
pub mod reactor;
