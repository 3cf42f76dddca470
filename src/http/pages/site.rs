//! One site: the finding, who gets in, what differs, and its past.

use std::sync::Arc;

use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{Tone, differences, layout::page, parts};
use crate::{
    corroboration::{Access, AccessState, CLAIM_ONLY, Table},
    http::{
        Reply, Web,
        extract::{Path, Query},
    },
    hub::{PastReading, Timeline, View, Window, site_path},
    protocol::Robots,
    text,
    timestamp::Timestamp,
};

const READINGS_IN_THE_STRIP: usize = 48;
const EVENTS_SHOWN: usize = 8;
const OTHER_URLS_SHOWN: usize = 20;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PageQuery {
    /// For a target other than the domain's home page.
    url: Option<String>,
    #[serde(default)]
    #[param(value_type = Option<String>)]
    window: Window,
    after: Option<String>,
}

fn who_gets_in(table: &Table, access: &[Access]) -> Markup {
    let tone = |access: &Access| match access.state {
        AccessState::Open => Tone::Good,
        state if state.is_blocked() && access.confirmed => Tone::Bad,
        AccessState::Unread => Tone::Neutral,
        _ => Tone::Doubtful,
    };
    let mut access: Vec<&Access> = access.iter().collect();
    access.sort_by_key(|access| (tone(access) as u8, access.robots != Some(Robots::Disallowed)));
    html! {
        h2 { "Who gets in" }
        ul.access {
            @for access in &access {
                li.(tone(access).class()) {
                    strong { (access.identity) }
                    span.state { span aria-hidden="true" { (tone(access).sign()) " " } (access.state.label()) }
                    @if access.state.is_blocked() {
                        small {
                            @match table.blocked(&access.identity)[..] {
                                [only] => { "as seen by " (only.id()) }
                                ref several => { "in " (several.len()) " of " (table.counted().count()) " readings" }
                            }
                            @if !access.confirmed { "; no second network confirms it" }
                        }
                    }
                    @if access.robots == Some(Robots::Disallowed) { small { "robots.txt disallows it" } }
                }
            }
        }
        @if access.iter().any(|access| access.state.is_blocked()) { p.muted { (CLAIM_ONLY) } }
    }
}

fn history(timeline: &Timeline, now: Timestamp) -> Markup {
    let mark = |past: &PastReading| match past {
        PastReading { site_down: true, .. } => (Tone::Bad, "↓", "the site was down".into()),
        PastReading { blocked, .. } if !blocked.is_empty() => {
            (Tone::Bad, "✕", format!("requests claiming to be {} were blocked", text::list(blocked)))
        }
        PastReading { changes, .. } if !changes.is_empty() => {
            (Tone::Doubtful, "~", format!("{} changed", text::count(changes.len(), "cell")))
        }
        _ => (Tone::Good, "·", String::from("no block and no change")),
    };
    html! {
        h2 { "History" }
        ol.strip {
            @for past in timeline.readings.iter().rev() {
                @let (tone, sign, what) = mark(past);
                @let label = text::printable(&format!("{}, {}: {what}", past.observer_id,
                    text::ago(now.since(past.observed_at)))).into_owned();
                li.(tone.class()) title=(label) { span aria-hidden="true" { (sign) } span.hidden { (label) } }
            }
        }
        p.muted {
            "The last " (text::count(timeline.readings.len(), "reading"))
            ", oldest first: · no change, ~ changed, ✕ a block, ↓ down."
        }
        @if !timeline.events.is_empty() {
            ul.events {
                @for past in timeline.events.iter().take(EVENTS_SHOWN) {
                    li { span.muted { (parts::age(past.at, now)) } span { (parts::quoted(&past.event.sentence)) } }
                }
            }
        }
    }
}

fn links(web: &Web, view: &View) -> Markup {
    let (node, query) = (&web.hub.node, format!("url={}", parts::encoded(view.target.url.as_str())));
    let catalog = node.store.catalog();
    let path = |below| site_path(&catalog, &view.target.url, below);
    html! {
        h2 { "Check it yourself" }
        p.links {
            a href={ "/api/corroboration?" (query) } { "JSON" }
            a href={ "/api/corroboration?format=csv&" (query) } { "CSV" }
            a href={ "/api/evidence?" (query) } { "Signed evidence" }
            a href={ "/api/v1/verdict/threshold?" (query) } { "Threshold verdict" }
            a href={ "/api/history?" (query) } { "History" }
            a href=(path("/feed.atom")) { "Feed" }
            a href=(path("/badge.svg")) { img src=(path("/badge.svg")) alt="Badge" height="20"; }
        }
        (parts::commands(&format!(
            "curl -o evidence.json '{}'\nobserver-hub verify evidence.json --key={}",
            node.link(&format!("/api/evidence?{query}")), node.key.public().kid()
        )))
        @if !view.subject.other_urls.is_empty() {
            h2 { "Other pages of this domain" }
            ul {
                @let others = view.subject.other_urls.iter().take(OTHER_URLS_SHOWN);
                @for other in others.filter_map(|url| catalog.target(url)) {
                    li { a href=(site_path(&catalog, &other.url, "")) { (other.url) } }
                }
            }
        }
    }
}

/// One site's corroboration
#[utoipa::path(
    get, path = "/site/{domain}", tag = "Pages", params(("domain" = String, Path), PageQuery),
    responses((status = OK, content_type = "text/html")),
)]
pub async fn site(State(web): State<Arc<Web>>, Path(domain): Path<String>, Query(query): Query<PageQuery>) -> Reply {
    let (target, head) = web.hub.find(Some(&domain), query.url.as_deref()).await?;
    let timeline = web.hub.timeline(&target, None, READINGS_IN_THE_STRIP).await?;
    let obstacle = web.hub.node.store.scan_obstacle(target.id).await?;
    let view = web.hub.view(target, head, query.window).await?;
    let (table, now) = (view.table(), view.basis.now);
    let (access, summary) = (table.access(), table.summary());
    let (finding, name) = (table.finding(&access), text::short_url(&view.subject.url));
    let tone = Tone::of(finding.state);
    let main = html! {
        h1 { (name) }
        @if view.subject.removed { p.notice { "This page is no longer watched. Its readings stay." } }
        @if let Some(why) = obstacle {
            p.notice { "The hub's last scan of this page was not made: " (parts::quoted(&why)) "." }
        }
        section.finding.(tone.class()) aria-label="Finding" {
            (tone.pill(finding.state.label()))
            p.lead { (parts::quoted(&finding.sentence)) }
            @if !view.listed.is_empty() {
                p.muted {
                    (text::count(summary.observers, "counted reading")) " from "
                    (text::count(summary.networks, "known network")) ". Fields: "
                    (summary.agree) " agree, " (summary.differs) " differ, " (summary.unconfirmed) " unconfirmed."
                }
            }
            @if summary.observers < 2 {
                p { a href="/protocol" { "Run an observer" } " on another network to have something to compare." }
            }
        }
        @if !view.listed.is_empty() {
            (who_gets_in(&table, &access))
            (differences::cards(&table))
            (differences::matrix(&table, &view, query.after.as_deref(), query.window))
            (differences::folded_rows(&table))
            (history(&timeline, now))
        }
        (links(&web, &view))
    };
    Ok(page(&web.shared, name, main))
}
