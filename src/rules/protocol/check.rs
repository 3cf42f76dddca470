//! The verdict on a submission or an enrolment that is tried and not stored.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{
    Authentic, Binding, Code, Enrolment, EnrolmentRequest, Entry, Leaf, Message, Network, Observer, Refusal,
    Retirement, RetirementRequest, Signed, Submission,
};
use crate::base::{crypto::PublicKey, timestamp::Timestamp};

/// How far a submission or an enrolment got through the checks. Nothing is stored.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = CheckVerdict)]
pub struct Verdict {
    kind: &'static str,
    /// `observation`, `enrolment` or `retirement`.
    #[serde(rename = "type")]
    pub subject: &'static str,
    stored: bool,
    checked_against: &'static str,
    shape: bool,
    /// Null when the checks did not get this far.
    key_matches_directory: Option<bool>,
    signature: Option<bool>,
    /// Whether every check passed.
    pub ok: bool,
    /// The code that the message would be refused with.
    pub code: Option<Code>,
    /// What is wrong, and how to put it right.
    pub error: Option<String>,
    /// With a bad signature, the text that should have been signed after the context line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub canonical: Option<String>,
}

/// An entry of a fixture's own directory, which is used in place of the hub's.
#[derive(Deserialize)]
struct Listing {
    key: PublicKey,
}

/// The entry that a fixture's directory stands for. It has no enrolment of its own, so `signed` fills that place.
fn listed(
    directory: &BTreeMap<String, Listing>,
    observer_id: &str,
    signed: &Signed,
    now: Timestamp,
) -> Option<Observer> {
    let (id, Listing { key }) = directory.iter().find(|(id, _)| id.eq_ignore_ascii_case(observer_id))?;
    let binding = Binding::Key { key: *key, enrolment: signed.clone(), requested_at: Timestamp(i64::MIN) };
    Some(Observer::new(id, binding, &Network::default(), now))
}

/// A message of the right shape, ready to be tried.
pub enum Subject {
    /// A reading.
    Observation(Box<Submission>),
    /// An enrolment, both as it was signed and as it was parsed.
    Enrolment(Signed, Box<EnrolmentRequest>),
    /// A retirement, and whose it is.
    Retirement(Signed, String),
}

impl Verdict {
    /// A verdict with no check passed yet. `message` is None if it could not be parsed.
    pub fn new(message: Option<&Message>) -> Self {
        let has = |name| message.is_some_and(|message| message.has(name));
        Self {
            kind: "crawlcheck-observer-check",
            subject: if has("request") && !has("envelope") { "enrolment" } else { "observation" },
            stored: false,
            checked_against: if has("directory") { "the fixture's directory" } else { "this hub's directory" },
            shape: false,
            key_matches_directory: None,
            signature: None,
            ok: false,
            code: None,
            error: None,
            canonical: None,
        }
    }

    /// The verdict on a fixture, by its own directory and time.
    pub fn of_fixture(message: Message, now: Timestamp) -> Self {
        let mut verdict = Self::new(Some(&message));
        let outcome = verdict.try_fixture(message, now);
        verdict.conclude(outcome)
    }

    fn try_fixture(&mut self, message: Message, now: Timestamp) -> Result<(), Refusal> {
        let directory: BTreeMap<String, Listing> = message.optional("directory")?.unwrap_or_default();
        let now = message.optional("received_at")?.unwrap_or(now);
        match self.shape(message)? {
            Subject::Observation(submission) => {
                let id = &submission.envelope().observer_id;
                let key = directory.get(id).map(|listing| listing.key).ok_or_else(|| Observer::unknown(id));
                let mut authentic = self.authenticate(*submission, key)?;
                authentic.check_clock(now)?;
                authentic.open_bodies(&[])?;
                Ok(())
            }
            Subject::Enrolment(signed, request) => {
                let current = listed(&directory, &request.observer_id, &signed, now);
                self.enrol(signed, current.as_ref(), now)
            }
            Subject::Retirement(signed, observer_id) => {
                let current = listed(&directory, &observer_id, &signed, now);
                self.retire(signed, observer_id, current.as_ref(), now)
            }
        }
    }

    /// Checks the message's shape, and records the result.
    pub fn shape(&mut self, message: Message) -> Result<Subject, Refusal> {
        let subject = if self.subject == "enrolment" {
            let signed = Signed::from_message(message)?;
            if signed.request.to_value()["kind"] == RetirementRequest::KIND {
                self.subject = "retirement";
                let observer_id = Retirement::parse(&signed)?.request.observer_id;
                Subject::Retirement(signed, observer_id)
            } else {
                let request = EnrolmentRequest::parse(&signed)?;
                Subject::Enrolment(signed, request.into())
            }
        } else {
            Subject::Observation(Submission::from_message(message)?.into())
        };
        self.shape = true;
        Ok(subject)
    }

    /// Checks a reading's key and signature, and records the results. `key` is the directory's answer for its observer.
    pub fn authenticate(
        &mut self,
        submission: Submission,
        key: Result<PublicKey, Refusal>,
    ) -> Result<Authentic, Refusal> {
        self.key_matches_directory = Some(key.as_ref() == Ok(&submission.envelope().key));
        let canonical = submission.canonical().text().to_owned();
        let authentic = submission.authenticate(&key?);
        self.note_signature(authentic.as_ref().err(), canonical);
        authentic
    }

    /// Tries an enrolment against the directory's `current` entry for its id, and records the results.
    pub fn enrol(&mut self, signed: Signed, current: Option<&Observer>, now: Timestamp) -> Result<(), Refusal> {
        let enrolment = Enrolment::verify(signed.clone());
        self.note_signature(enrolment.as_ref().err(), signed.request.text().into());
        let EnrolmentRequest { observer_id, key, .. } = enrolment?.request().clone();
        self.key_matches_directory = current.map(|current| current.key() == Some(&key));
        let entry = Entry::Enrolment { observer_id, enrolment: signed, arrived_from: Network::default() };
        Observer::after(current, &Leaf::new(now, entry))?;
        Ok(())
    }

    /// Tries a retirement against the directory's `current` entry for its id, and records the results.
    pub fn retire(
        &mut self,
        signed: Signed,
        observer_id: String,
        current: Option<&Observer>,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let canonical = signed.request.text().into();
        let outcome = Observer::after(current, &Leaf::new(now, Entry::Retirement { observer_id, retirement: signed }));
        self.note_signature(outcome.as_ref().err(), canonical);
        outcome.map(drop)
    }

    fn note_signature(&mut self, refusal: Option<&Refusal>, canonical: String) {
        match refusal.map(|refusal| refusal.code) {
            None => self.signature = Some(true),
            Some(Code::BadSignature) => {
                self.signature = Some(false);
                self.canonical = Some(canonical);
            }
            Some(_) => {}
        }
    }

    /// Completes the verdict with the outcome of all the checks.
    pub fn conclude(self, outcome: Result<(), Refusal>) -> Self {
        match outcome {
            Ok(()) => Self { ok: true, ..self },
            Err(refusal) => Self { code: Some(refusal.code), error: Some(refusal.sentence), ..self },
        }
    }
}

#[cfg(test)]
mod tests {
    //! A valid message, damaged at random: nothing panics, and nothing that was signed survives a change.

    use proptest::{prelude::*, sample::Index};
    use serde_json::Value;

    use super::*;
    use crate::{
        base::canonical::{Canonical, tests::any_json},
        rules::protocol::fixtures,
    };

    fn valid_fixture() -> Value {
        serde_json::from_str::<Value>(fixtures::FILE).unwrap()["fixtures"][0].take()
    }

    fn is_accepted(wire: Vec<u8>) -> bool {
        Message::parse(&wire.into()).is_ok_and(|message| Verdict::of_fixture(message, Timestamp(0)).ok)
    }

    fn pointers(value: &Value, path: String) -> Vec<String> {
        let members = value.as_object().into_iter().flatten().map(|(name, member)| (name.clone(), member));
        let items = value.as_array().into_iter().flatten().enumerate().map(|(index, item)| (index.to_string(), item));
        members
            .chain(items)
            .flat_map(|(name, inner)| pointers(inner, format!("{path}/{name}")))
            .chain([path.clone()])
            .collect()
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn an_envelope_with_any_member_replaced_is_refused(place: Index, value in any_json()) {
            let mut fixture = valid_fixture();
            let pointer = place.get(&pointers(&fixture["envelope"], "/envelope".into())).clone();
            let old = std::mem::replace(fixture.pointer_mut(&pointer).unwrap(), value.clone());
            prop_assert_eq!(is_accepted(fixture.to_string().into()), Canonical::of(&old) == Canonical::of(&value));
        }

        #[test]
        fn a_message_that_is_cut_short_is_refused(length: Index) {
            let wire = valid_fixture().to_string().into_bytes();
            prop_assert!(!is_accepted(wire[..length.index(wire.len())].into()));
        }
    }
}
