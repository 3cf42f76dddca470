//! Follows the log, and keeps each site's state, its events and its controls up to date.
//!
//! The cursor moves in the transaction that stores the events, so each is announced once, whichever replica finds it.

use std::collections::BTreeSet;

use super::{Hub, Window};
use crate::{
    corroboration::{Row, cause::Cause},
    protocol::Refusal,
    store::{Assessed, Assessment, Head, Site},
};

impl Hub {
    /// Returns once everything that was logged before the call has been assessed.
    pub async fn assess(&self) -> Result<(), Refusal> {
        let (store, head) = (&self.node.store, self.node.store.sync().await?);
        let _alone = self.assessing.lock().await;
        while let Some(mut backlog) = store.backlog(head.size, self.node.clock.now()).await? {
            let (current, mut assessed) = (store.sync().await?, Vec::new());
            for site in std::mem::take(&mut backlog.sites) {
                assessed.push(self.assess_site(site, current).await?);
                tokio::task::consume_budget().await;
            }
            let deliver = self.options.webhook.is_some();
            let settled =
                store.settle(&backlog, current.catalog_version, &assessed, deliver, self.node.clock.now()).await?;
            if settled && !backlog.has_more {
                break;
            }
        }
        Ok(())
    }

    async fn assess_site(&self, Site { target_id, assessment }: Site, head: Head) -> Result<Assessed, Refusal> {
        let target = self.node.store.catalog().targets()[target_id as usize].clone();
        let view = self.view(target, head, Window::Usual).await?;
        let (table, mut memory) = (view.table(), assessment.memory);
        let events = memory.update(&table);
        let unsettled =
            table.differences().filter(|row| table.primary().is_some() && row.cause.is_some_and(Cause::wants_control));
        let doubted: BTreeSet<&str> = unsettled.flat_map(Row::dissent).map(|cell| cell.listed.id()).collect();
        let assessment = Assessment {
            finding: table.finding(&table.access()),
            summary: table.summary(),
            last_read_at: view.listed.iter().map(|listed| listed.reading.at()).max(),
            memory,
        };
        let doubted = doubted.into_iter().map(String::from).collect();
        Ok(Assessed { site: Site { target_id, assessment }, reassess_at: view.lapses_at(), events, doubted })
    }
}
