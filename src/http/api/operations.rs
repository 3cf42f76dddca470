//! Health and metrics.

use std::sync::{Arc, atomic::AtomicU64};

use axum::{extract::State, response::Response};
use prometheus_client::{
    encoding::prometheus_text,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::{ConstGauge, Gauge},
    },
    registry::Registry,
};
use serde_json::json;
use utoipa_axum::{router::OpenApiRouter, routes};

use crate::{
    app::{Counts, Hub, Node},
    http::{Reply, Shared, reply},
};

pub fn routes() -> OpenApiRouter<Arc<Shared>> {
    OpenApiRouter::new().routes(routes!(health)).routes(routes!(readiness)).routes(routes!(measurements))
}

/// Whether the process serves
#[utoipa::path(get, path = "/healthz", tag = "Operations", responses((status = OK, body = Object)))]
async fn health() -> Response {
    reply::json(&json!({"ok": true}))
}

/// Whether the database answers
#[utoipa::path(get, path = "/readyz", tag = "Operations", responses((status = OK, body = Object)))]
async fn readiness(State(shared): State<Arc<Shared>>) -> Reply {
    let node = &shared.node;
    let log_size = node.log.size().await?;
    node.check_live().await?;
    Ok(reply::json(&json!({"ok": true, "log_size": log_size, "taking_readings": node.check_space().is_ok()})))
}

/// Metrics for Prometheus
#[utoipa::path(get, path = "/metrics", tag = "Operations", responses((status = OK, body = String)))]
async fn measurements(State(shared): State<Arc<Shared>>) -> Response {
    let node = &shared.node;
    let counts = node.counts().await;
    let mut registry = node.metrics.registry();
    gauge(&mut registry, "database_up", "1 if the database answers", counts.is_ok().into());
    let is_full = node.check_space().is_err();
    gauge(&mut registry, "disk_nearly_full", "1 while nothing new is taken, for lack of disk", is_full.into());
    let notices = node.notices.all().len() as f64;
    gauge(&mut registry, "notices", "Notices about how the hub is set up, which /status shows", notices);
    add_jobs(&mut registry, node);
    if let Ok(counts) = counts {
        add_counts(&mut registry, node, counts).await;
        if let Some(hub) = &shared.hub {
            add_backlogs(&mut registry, hub).await;
        }
    }
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a string succeeds");
    reply::private(prometheus_text::CONTENT_TYPE, text)
}

fn gauge(registry: &mut Registry, name: &str, help: &str, value: f64) {
    registry.register(name, help, ConstGauge::new(value));
}

fn add_jobs(registry: &mut Registry, node: &Node) {
    let lags = Family::<_, Gauge<f64, AtomicU64>>::default();
    let failures = Family::<_, Counter>::default();
    for job in node.jobs.reports() {
        lags.get_or_create(&[("name", job.name)]).set(job.lag.as_secs_f64());
        failures.get_or_create(&[("name", job.name)]).inc_by(job.failures);
    }
    registry.register("job_lag_seconds", "How far a background job is overdue", lags);
    registry.register("job_failures", "Rounds of a background job that failed", failures);
}

async fn add_counts(registry: &mut Registry, node: &Node, counts: Counts) {
    gauge(registry, "log_size", "Leaves in the log", counts.log_size as f64);
    gauge(registry, "observers", "Entries in the directory of observers", counts.observers as f64);
    gauge(registry, "targets", "Pages that are watched", counts.targets as f64);
    let unwitnessed = Family::<_, Gauge>::default();
    for (witness, state) in node.log.witness_states().await.unwrap_or_default() {
        let behind = (counts.log_size as u64).saturating_sub(state.size);
        unwitnessed.get_or_create(&[("witness", witness.key.id())]).set(behind as i64);
    }
    registry.register("unwitnessed_leaves", "Leaves that a witness has not cosigned yet", unwitnessed);
}

async fn add_backlogs(registry: &mut Registry, hub: &Hub) {
    if let Ok(leaves) = hub.assessor.leaves_behind().await {
        gauge(registry, "unassessed_leaves", "Leaves that have not been looked at for alarms yet", leaves as f64);
    }
    if let Ok(behind) = hub.site_reports.behind().await {
        let help = "Sites whose pages are read less often than the interval asks";
        gauge(registry, "sites_behind", help, behind.len() as f64);
        let help = "How often a page is read on the site that is furthest behind";
        gauge(registry, "slowest_round_seconds", help, behind.first().map_or(0.0, |(_, every)| every.as_secs_f64()));
    }
}
