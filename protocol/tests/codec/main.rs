//! The codec as other crates use it.

mod declarations;
mod frames;
mod guards;
