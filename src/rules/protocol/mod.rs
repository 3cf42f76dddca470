//! The open observer protocol's rules. Nothing here does I/O: bytes, keys and the time are arguments.

pub mod check;
mod crawler;
mod enrolment;
mod envelope;
pub mod fixtures;
pub mod github;
mod group;
mod leaf;
mod message;
mod observer;
mod profile;
mod reading;
mod refusal;
mod reputation;
mod secrets;
mod submission;
mod target;
mod target_list;
pub mod tasks;

use std::time::Duration;

use crate::base::timestamp::Timestamp;

pub use crawler::{Crawler, Purpose, ROBOTS_TOKENS, RobotsToken};
pub use enrolment::{Enrolment, EnrolmentRequest, Invitation, Retirement, RetirementRequest, Signed};
pub use envelope::{Envelope, Fetch, FetchRecord, Observation};
pub use group::{Group, Role, Signup};
pub use leaf::{Entry, Leaf, LeafError, ReadingEntry};
pub use message::Message;
pub use observer::{Binding, Observer, Status};
pub use profile::{Identity, Profile};
pub use reading::{CellError, Checks, Network, Reading, replaces};
pub use refusal::{Code, Refusal};
pub use reputation::{Credit, Reputation, TrackRecord};
pub use submission::{Arrival, Authentic, Submission, Verified};
pub use target::TargetUrl;
pub use target_list::{BadLine, TargetList};

pub use crate::rules::{fields::BROWSER, mask::Mask, robots::Robots};

/// The hub's own scans are readings under this id, which nobody can enrol.
pub const PRIMARY: &str = "hub:primary";

/// The largest body that may be attached to a reading, before base64.
pub const MAX_BODY_BYTES: usize = 2 * 1024 * 1024;
const MAX_ENVELOPE_BYTES: usize = 256 * 1024;
const MAX_FETCHES: usize = 32;
/// The largest enrolment or retirement request.
pub const MAX_ENROLMENT_BYTES: usize = 8 * 1024;
/// The largest submission, with room for the envelope and a full body in base64 for every fetch.
pub const MAX_SUBMISSION_BYTES: usize = 96 * 1024 * 1024;

/// How far a signed time may be from the hub's clock.
pub const MAX_SKEW: Duration = Duration::from_secs(30 * 60);

/// Data that a later release wrote. This release cannot check it, which does not mean that it is wrong.
#[derive(Debug, thiserror::Error)]
#[error("cannot check this: it holds {0}, which this release does not know; use a newer one")]
pub struct Newer(pub String);

fn check_clock(name: &str, signed: Timestamp, now: Timestamp, allowed: Duration) -> Result<(), Refusal> {
    if signed.distance(now) <= allowed {
        return Ok(());
    }
    let minutes = allowed.as_secs() / 60;
    Err(Code::ClockSkew.because(format!(
        "{name} is {signed} but the hub's clock says {now}; they may differ by {minutes} minutes. Set your clock right."
    )))
}

fn check_kind(found: &str, v: u32, kind: &str) -> Result<(), Refusal> {
    if found == kind && v == 1 {
        Ok(())
    } else {
        Err(Refusal::malformed(format!("kind must be {kind:?} and v must be 1")))
    }
}

fn bad_signature(context: &str, what: &str) -> Refusal {
    Code::BadSignature.because(format!(
        "The signature does not verify. Sign {context:?} followed by {what}, and send it as base64url."
    ))
}
