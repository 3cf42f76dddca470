//! `report`: what a hub has found, for people and for CI.

use std::collections::BTreeMap;

use anyhow::ensure;
use clap::{Args, ValueEnum};
use serde::Deserialize;
use url::Url;

use super::{flags, output};
use crate::{
    canonical::Canonical,
    corroboration::{Access, CLAIM_ONLY, Finding, Subject, Summary, Verdict, cause::Cause},
    fields::{Field, Value},
    hub::{SiteEntry, SiteList},
    net::HubClient,
    text,
    timestamp::Clock,
};

#[derive(Clone, Copy, ValueEnum)]
enum Trouble {
    /// Any field differs, whatever the cause
    Differs,
    /// A field differs by network or client
    Network,
    /// A request claiming to be a crawler is blocked
    Blocked,
}

#[derive(Args)]
#[command(after_help = "A check only fails on the word of the primary scan, a trusted observer or two known networks.
It exits with 1 when it fails, and with 2 on an error or when the site has no reading that counts.

Examples:
  observer-hub report --hub https://hub.example
  observer-hub report example.com --hub https://hub.example --fail-on blocked,network")]
pub struct Report {
    /// One site, or one page's URL [default: all]
    domain: Option<String>,
    /// The hub to ask
    #[arg(long, value_name = "URL", value_parser = flags::hub_url)]
    hub: Url,
    /// Print the hub's answer as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 on this (repeatable)
    #[arg(long, value_name = "TROUBLE", value_delimiter = ',')]
    fail_on: Vec<Trouble>,
}

#[derive(Deserialize)]
struct Answer {
    subject: Subject,
    finding: Finding,
    summary: Summary,
    access: Vec<Access>,
    by_field: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    identity: String,
    field: Field,
    verdict: Verdict,
    values: BTreeMap<String, Value>,
    cause: Option<Cause>,
}

fn print_site(Answer { subject, finding, summary, access, by_field }: Answer) -> std::io::Result<()> {
    let Summary { agree, differs, unconfirmed, observers, networks } = summary;
    let readings =
        format!("{} from {}", text::count(observers, "counted reading"), text::count(networks, "known network"));
    let counts = format!("{readings}. Fields: {agree} agree, {differs} differ, {unconfirmed} unconfirmed.");
    output::lines([&format!("{}: {}", subject.url, finding.state.label()), &finding.sentence, &counts, ""])?;
    let row = |access: &Access| {
        [access.identity.clone(), access.state.label().into(), access.robots.as_ref().map_or("-".into(), text::name_of)]
    };
    output::table(["identity", "access", "robots.txt"], access.iter().map(row))?;
    if access.iter().any(|access| access.state.is_blocked()) {
        output::line(CLAIM_ONLY)?;
    }
    let row = |Row { identity, field, values, cause, .. }| {
        let mut holders = BTreeMap::<Value, Vec<String>>::new();
        values.into_iter().for_each(|(observer, value)| holders.entry(value).or_default().push(observer));
        let values = holders.iter().map(|(value, holders)| format!("{value} ({})", text::list(holders)));
        [identity, field.label().into(), cause.map_or("", Cause::name).into(), text::list(values)]
    };
    if differs > 0 {
        output::line("")?;
        output::table(
            ["identity", "differs in", "cause", "values"],
            by_field.into_iter().filter(|row| row.verdict == Verdict::Differs).map(row),
        )?;
    }
    Ok(())
}

impl Report {
    fn passes(&self, finding: &Finding) -> bool {
        !self.fail_on.iter().any(|trouble| match trouble {
            Trouble::Differs => finding.confirmed.differs,
            Trouble::Network => finding.confirmed.network,
            Trouble::Blocked => finding.confirmed.blocked,
        })
    }

    async fn one_site(&self, hub: &HubClient, typed: &str) -> anyhow::Result<bool> {
        // A page that is not watched must not pass on its home page's account.
        let names_a_page = typed.parse::<crate::protocol::TargetUrl>().is_ok_and(|url| !url.is_home_page());
        let json =
            HubClient::bytes(hub.get("/api/corroboration", &[(if names_a_page { "url" } else { "domain" }, typed)]))
                .await?;
        let answer: Answer = HubClient::parse(&json)?;
        let (passes, counted) = (self.passes(&answer.finding), answer.summary.observers);
        if self.json {
            output::json(&Canonical::parse(&json)?.to_value())?
        } else {
            print_site(answer)?
        }
        ensure!(counted > 0 || self.fail_on.is_empty(), "no reading of {typed} counts, so the check cannot be made");
        Ok(passes)
    }

    async fn all_sites(&self, hub: &HubClient) -> anyhow::Result<bool> {
        let (mut sites, mut after) = (BTreeMap::new(), None::<String>);
        loop {
            let query: Vec<_> =
                [("limit", "1000")].into_iter().chain(after.as_deref().map(|after| ("after", after))).collect();
            let page: SiteList = HubClient::parse(&HubClient::bytes(hub.get("/api/sites", &query)).await?)?;
            // A site whose state changes between two pages may be on both.
            sites.extend(page.sites.into_iter().map(|site| (site.url.clone(), site)));
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        let mut sites: Vec<SiteEntry> = sites.into_values().collect();
        sites.sort_by_key(|site| site.finding.state);
        let row = |SiteEntry { url, finding, summary, last_read_at, .. }: &SiteEntry| {
            let age = last_read_at.map_or("never".into(), |at| text::ago(Clock::system().now().since(at)));
            [
                text::short_url(url).into(),
                finding.state.label().into(),
                summary.observers.to_string(),
                age,
                finding.sentence.clone(),
            ]
        };
        match self.json {
            true => output::json(&serde_json::json!({"ok": true, "sites": sites}))?,
            false => output::table(["site", "state", "readings", "last read", "finding"], sites.iter().map(row))?,
        }
        ensure!(
            self.fail_on.is_empty() || sites.iter().any(|site| site.summary.observers > 0),
            "no site has a reading that counts, so the check cannot be made"
        );
        Ok(sites.iter().all(|site| self.passes(&site.finding)))
    }

    pub(super) async fn run(self) -> anyhow::Result<bool> {
        let hub = HubClient::new(&self.hub, None)?;
        match &self.domain {
            Some(typed) => self.one_site(&hub, typed).await,
            None => self.all_sites(&hub).await,
        }
    }
}
