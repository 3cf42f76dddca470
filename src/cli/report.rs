//! `report`: what a hub has found, for people and for CI.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Context;
use anyhow::ensure;
use clap::Args;
use url::Url;

use super::{
    diagnosis::{self, Detail},
    fail_on::FailOn,
    flags, output,
};
use crate::{
    app::reports::{CrawlerMonth, IncidentEntry, MonthReport},
    base::timestamp::{Month, Timestamp},
    rules::problems::Ending,
};
use crate::{
    app::{Access, reports::SiteReport, sites::PageEntry},
    base::{canonical::Canonical, text, timestamp::Clock},
    client::report::{self, Named, PageReport},
    net::HubClient,
    rules::{
        corroboration::{ParsedComparison, ParsedRow, Summary, Verdict},
        fields::{Field, Value},
        problems::{Diagnosis, Finding, State},
        protocol::{Crawler, TargetUrl},
    },
};

const PAGES_LISTED: usize = 50;

#[derive(Args)]
#[command(after_help = "A check only fails on the word of the primary scan, a trusted observer, or established
observers on two networks.
It exits with 1 when it fails, and with 2 on an error or when a page of the site has no reading that counts.

Examples:
  observer-hub report --hub https://hub.example
  observer-hub report example.com --hub https://hub.example --fresh --fail-on any")]
pub struct Report {
    /// A site's host for all its pages, or one page's URL [default: all sites]
    #[arg(value_name = "HOST|URL")]
    domain: Option<String>,
    /// Take a host for its home page alone
    #[arg(long, requires = "domain")]
    page: bool,
    /// Have it read again first, and wait for that; use this after a deploy
    #[arg(long, requires = "domain")]
    fresh: bool,
    /// How long --fresh waits
    #[arg(long, default_value = "10m", value_name = "DURATION", value_parser = flags::duration)]
    timeout: Duration,
    /// Cover this group's sites; it needs --token
    #[arg(long, value_name = "GROUP", conflicts_with = "domain")]
    group: Option<String>,
    /// Print a month's time as intended and its incidents, for a site or a group
    #[arg(long, value_name = "2027-01", conflicts_with_all = ["fresh", "fail_on", "page"])]
    month: Option<Month>,
    /// A group's link, or the admin token. A private hub needs one, and with one that manages the site --fresh need not wait
    #[arg(long, value_name = "TOKEN", allow_hyphen_values = true)]
    token: Option<String>,
    /// The hub to ask
    #[arg(long, value_name = "URL", value_parser = flags::hub_url)]
    hub: Url,
    #[command(flatten)]
    proxy: flags::ProxyFlag,
    /// Print the hub's answer as JSON
    #[arg(long)]
    json: bool,
    /// Exit with 1 on this (repeatable)
    #[arg(long, value_name = "WHAT", value_delimiter = ',', ignore_case = true)]
    fail_on: Vec<FailOn>,
}

fn print_page(comparison: ParsedComparison, diagnosis: &Diagnosis) -> std::io::Result<()> {
    let ParsedComparison { subject, summary, by_field, .. } = comparison;
    diagnosis::print(&subject.url, diagnosis, Detail::Full, Some(Clock::system().now()))?;
    let Summary { agree, differs, unconfirmed, observers, networks } = summary;
    let readings =
        format!("{} from {}", text::count(observers, "counted reading"), text::count(networks, "known network"));
    let fields = match observers {
        0 | 1 => "There is nothing to compare.".into(),
        _ => format!("Fields: {agree} agree, {differs} differ, {unconfirmed} unconfirmed."),
    };
    output::lines(["", &format!("{readings}. {fields}")])?;
    if differs > 0 {
        output::line("")?;
        output::table(["fetched as", "differs in", "cause", "values"], differences(&by_field))?;
    }
    if !subject.other_urls.is_empty() {
        output::line("This is one page. The hub watches others of its site; `report HOST` covers them all.")?;
    }
    Ok(())
}

/// A line for each way in which readings differ. Identities that differ alike share one.
fn differences(rows: &[ParsedRow]) -> Vec<[String; 4]> {
    let mut alike = BTreeMap::<_, Vec<&ParsedRow>>::new();
    for row in rows.iter().filter(|row| row.verdict == Verdict::Differs) {
        // Word counts are seldom equal for two identities, so they are grouped whatever their values.
        let values = (row.field != Field::Words).then_some(&row.values);
        alike.entry((row.field, row.cause.as_deref().unwrap_or_default(), values)).or_default().push(row);
    }
    let mut lines = Vec::new();
    for ((field, cause, values), rows) in alike {
        let counts = || rows.iter().flat_map(|row| row.values.values());
        let range = counts().min().zip(counts().max()).map(|(min, max)| format!("from {min} to {max}"));
        let names = text::list(rows.iter().map(|row| Crawler::name_of(&row.identity)));
        lines.push([names, field.label().into(), cause.into(), values.map(by_value).or(range).unwrap_or_default()]);
    }
    lines
}

/// "200 (hub:primary and ind:ada) and 403 (ind:lin)".
fn by_value(values: &BTreeMap<String, Value>) -> String {
    let mut holders = BTreeMap::<&Value, Vec<&String>>::new();
    for (observer, value) in values {
        holders.entry(value).or_default().push(observer);
    }
    text::list(holders.iter().map(|(value, holders)| format!("{value} ({})", text::list(holders))))
}

fn print_site(report: &SiteReport) -> std::io::Result<()> {
    diagnosis::print_site(report)?;
    let row = |PageEntry { url, finding, last_read_at, .. }: &PageEntry| {
        [finding.state.label().into(), output::age(*last_read_at), text::short_url(url).into()]
    };
    output::line("")?;
    output::table(["state", "last read", "page"], report.pages.iter().take(PAGES_LISTED).map(row))?;
    if report.pages.len() > PAGES_LISTED {
        output::line(format!("And {} more; --json has them all.", report.pages.len() - PAGES_LISTED))?;
    }
    Ok(())
}

fn print_month(report: &MonthReport) -> std::io::Result<()> {
    let crawlers = report.sites.iter().flat_map(|site| {
        site.alike().into_iter().map(|set| {
            let CrawlerMonth { known_s, alarm_s, as_intended, .. } = *set[0];
            let [watched, alarm] = [known_s, alarm_s].map(|seconds| text::span(Duration::from_secs(seconds)));
            let names = text::list(set.iter().map(|crawler| Crawler::name_of(&crawler.identity)));
            [
                site.site.clone(),
                as_intended.map_or("not known".into(), |percent| format!("{percent}%")),
                alarm,
                watched,
                names,
            ]
        })
    });
    output::lines([&format!("{}, {}. {}", report.subject, report.month.name(), report.summary()), ""])?;
    output::table(["site", "as intended", "with an alarm", "watched for", "crawlers"], crawlers)?;
    output::line("")?;
    let mut incidents =
        report.sites.iter().flat_map(|site| site.incidents.iter().map(move |own| (&site.site, own))).peekable();
    if incidents.peek().is_none() {
        return Ok(());
    }
    let row = |(site, own): (&String, &IncidentEntry)| {
        let end = own.ended_at.map_or("still open".into(), Timestamp::minute);
        [site.clone(), own.started_at.minute(), end, own.ended_as.map_or("", Ending::label).into(), own.cause.clone()]
    };
    output::table(["site", "from", "to", "ended as", "cause"], incidents.map(row))
}

impl Report {
    async fn named(&self, hub: &HubClient, typed: &str) -> anyhow::Result<bool> {
        let is_page = self.page || typed.parse::<TargetUrl>().is_ok_and(|url| !url.is_home_page());
        let named = if is_page { Named::Page(typed) } else { Named::Site(typed) };
        if self.fresh {
            let late = report::read_again(hub, named, self.timeout).await?;
            if !late.is_empty() {
                tracing::warn!(
                    "{} did not finish reading it again in time, so a block on that network may go unseen",
                    text::list(late)
                );
            }
        }
        let site = if is_page { None } else { Some(report::whole_site(hub, named).await?) };
        let PageReport { json, diagnosis, comparison } = report::one_page(hub, named).await?;
        match &site {
            _ if self.json => {
                let mut answer = Canonical::parse(&json)?.to_value();
                if let Some(site) = &site {
                    answer["site"] = serde_json::json!(site);
                }
                output::json(&answer)?;
            }
            Some(site) if site.pages.len() > 1 => print_site(site)?,
            _ => print_page(comparison, &diagnosis)?,
        }
        let others = site.iter().flat_map(|site| &site.pages).map(|page| &page.finding);
        let unread = others.clone().filter(|finding| matches!(finding.state, State::Unread | State::Stale)).count();
        let passed =
            self.verdict(others.chain([&diagnosis.finding]).collect(), &format!("no reading of {typed} counts"))?;
        ensure!(
            !passed || unread == 0 || self.fail_on.is_empty(),
            "no reading counts for {} of {typed}, so the check cannot be made; --fresh waits for them",
            text::count(unread, "page")
        );
        Ok(passed)
    }

    /// Says whether the check has passed.
    fn verdict(&self, findings: Vec<&Finding>, if_unread: &str) -> anyhow::Result<bool> {
        let was_read = findings.iter().any(|finding| finding.state.was_read());
        ensure!(was_read || self.fail_on.is_empty(), "{if_unread}, so the check cannot be made");
        Ok(!findings.iter().any(|finding| FailOn::is_met(&self.fail_on, &finding.confirmed)))
    }

    async fn all_sites(&self, hub: &HubClient) -> anyhow::Result<bool> {
        let sites = report::all_sites(hub, self.group.as_deref()).await?;
        let row = |PageEntry { url, finding, summary, last_read_at, .. }: &PageEntry| {
            let age = output::age(*last_read_at);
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
        self.verdict(sites.iter().map(|site| &site.finding).collect(), "no site has a reading that counts")
    }

    pub(super) async fn run(self) -> anyhow::Result<bool> {
        let hub = self.proxy.client(&self.hub)?.with_token(self.token.as_deref().map(Access::token_in));
        if let Some(month) = self.month {
            let subject = self
                .domain
                .as_deref()
                .map(|host| ("domain", host))
                .or(self.group.as_deref().map(|name| ("group", name)));
            let report =
                report::month(&hub, subject.context("--month needs a site's host, or --group")?, month).await?;
            if self.json {
                output::json(&report)?
            } else {
                print_month(&report)?
            }
            return Ok(true);
        }
        match &self.domain {
            Some(typed) => self.named(&hub, typed).await,
            None => self.all_sites(&hub).await,
        }
    }
}
