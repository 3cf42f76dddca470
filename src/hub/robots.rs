//! What a site's robots.txt says of each identity (RFC 9309). An identity's id is its product token.

use std::collections::BTreeMap;

use texting_robots::Robot;

use super::Hub;
use crate::{
    net::FETCH_TIME,
    protocol::{BROWSER, MAX_BODY_BYTES, Robots, tasks::Task},
};

/// Crawlers must read this much, and may ignore the rest.
const PARSED_BYTES: usize = 500 * 1024;

impl Hub {
    /// None when the file could not be had for a passing reason, which says nothing of what the site wants.
    pub(super) async fn robots(&self, task: &Task) -> Option<BTreeMap<String, Robots>> {
        let url = url::Url::parse(&task.url).ok()?.join("/robots.txt").ok()?;
        let file = self.options.fetcher.download(&url, &[], MAX_BODY_BYTES, FETCH_TIME).await.ok()?;
        let rules = match file.status.as_u16() {
            200..=299 => file.body.slice(..file.body.len().min(PARSED_BYTES)),
            400..=428 | 430..=499 => bytes::Bytes::new(),
            _ => return None,
        };
        let crawlers: Vec<String> =
            task.identities.iter().map(|identity| identity.id.clone()).filter(|id| id != BROWSER).collect();
        let page = task.url.clone();
        let answer = move |id: String| {
            let allowed = Robot::new(&id, &rules).ok()?.allowed(&page);
            Some((id, if allowed { Robots::Allowed } else { Robots::Disallowed }))
        };
        self.node.compute(move || crawlers.into_iter().filter_map(answer).collect()).await.ok()
    }
}
