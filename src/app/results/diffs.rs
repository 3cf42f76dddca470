//! Two readings of one identity side by side, with a diff of their visible text.

use std::{collections::BTreeMap, sync::Arc};

use super::documents::{SignedReading, find_reading};
use super::text_diff::Diff;
use crate::{
    app::{Actor, Node, Operator},
    base::{body::Body, crypto::Digest},
    rules::{
        fields::visible_lines,
        protocol::{Code, Envelope, Reading, Refusal, Status},
    },
};

/// One identity's fetch in one of the two readings.
pub struct Side {
    /// The whole reading.
    pub reading: Arc<Reading>,
    /// Whom it was fetched as.
    pub identity: String,
    /// Where the redirects ended.
    pub url_final: Option<String>,
    /// Why the fetch failed.
    pub error: Option<String>,
    /// The answer's, by lower-case name.
    pub headers: BTreeMap<String, String>,
    /// The body, if this reading attached it.
    body: Option<Digest>,
}

/// How the visible text of two bodies differs.
pub enum TextDiff {
    /// The caller may not see bodies.
    Private,
    /// A body was not attached, has expired, or is not text.
    Unavailable,
    /// The diff itself.
    Lines(Diff),
}

/// Two readings of one identity.
pub struct ReadingPair {
    /// In the order in which they were named.
    pub sides: [Side; 2],
    /// With addresses masked.
    pub text: TextDiff,
}

/// Sets two readings side by side.
pub struct Diffs {
    node: Arc<Node>,
}

impl Diffs {
    pub(in crate::app) fn new(node: Arc<Node>) -> Self {
        Self { node }
    }

    /// A body as it was fetched. Bodies are private.
    pub async fn body(&self, _: Operator, sha256: Digest) -> Result<Body, Refusal> {
        let missing =
            || Code::NotFound.because("No body with this hash is stored: it was never attached, or has expired.");
        self.node.store.bodies.get(sha256).await?.ok_or_else(missing)
    }

    async fn side(&self, actor: Actor, sha256: Digest, identity: &str) -> Result<Side, Refusal> {
        let SignedReading { reading, envelope, .. } = find_reading(&self.node, actor, sha256).await?;
        if self.node.store.db.current().await?.catalog().standing(&reading.observer_id).0 == Status::Revoked {
            return Err(Code::NotFound
                .because(format!("{} is revoked, so its readings are no longer shown.", reading.observer_id)));
        }
        let envelope = Envelope::parse(&envelope)?;
        let fetch = envelope.fetches.into_iter().find(|fetch| fetch.identity == identity);
        let fetch = fetch
            .ok_or_else(|| Code::NotFound.because(format!("The reading {sha256} has no fetch as {identity:?}.")))?;
        // Naming a hash must not open somebody else's body.
        let body = fetch.sha256.filter(|sha256| reading.bodies.contains(sha256));
        Ok(Side {
            reading,
            identity: identity.into(),
            error: fetch.error().map(String::from),
            headers: fetch.headers(),
            url_final: fetch.url_final,
            body,
        })
    }

    async fn body_of(&self, side: &Side) -> Result<Option<(Body, String)>, Refusal> {
        let Some(sha256) = side.body else { return Ok(None) };
        Ok(self
            .node
            .store
            .bodies
            .get(sha256)
            .await?
            .map(|body| (body, side.headers.get("content-type").cloned().unwrap_or_default())))
    }

    /// Takes each side as a reading's id and an identity. Unless `text_is_public`, the text is only compared for whoever
    /// manages the site.
    pub async fn compare(
        &self,
        actor: Actor,
        [first, second]: [(Digest, &str); 2],
        text_is_public: bool,
    ) -> Result<ReadingPair, Refusal> {
        let sides = [self.side(actor, first.0, first.1).await?, self.side(actor, second.0, second.1).await?];
        let current = self.node.store.db.current().await?;
        let is_managed = |side: &Side| actor.check_manages(&current.catalog(), &side.reading.site_name()).is_ok();
        if !text_is_public && !sides.iter().all(is_managed) {
            return Ok(ReadingPair { sides, text: TextDiff::Private });
        }
        let bodies = [self.body_of(&sides[0]).await?, self.body_of(&sides[1]).await?];
        let text = move || match bodies
            .map(|body| body.and_then(|(body, content_type)| visible_lines(&body.bytes(), &content_type)))
        {
            [Some(first), Some(second)] => TextDiff::Lines(Diff::of(&first, &second)),
            _ => TextDiff::Unavailable,
        };
        Ok(ReadingPair { text: self.node.cores.run(text).await?, sides })
    }
}
