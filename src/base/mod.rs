//! Primitives that know nothing of hubs.

pub mod body;
pub mod canonical;
pub mod crypto;
pub mod csv;
pub mod delta;
pub mod encoding;
pub mod files;
pub mod idn;
pub mod text;
pub mod timestamp;
