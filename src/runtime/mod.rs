//! What any long-running process needs: its key, limits on callers, and supervised jobs.

mod cores;
mod fairness;
mod jobs;
pub mod key_file;
mod limits;
mod memory;
mod metrics;
mod notices;
mod turns;

pub use cores::Cores;
pub use fairness::Fairness;
pub use jobs::{Job, JobReport, Jobs};
pub use limits::{Limits, Rate, range_of};
pub use memory::{MemoryBudget, Share};
pub use metrics::Metrics;
pub use notices::Notices;
use turns::Turns;
