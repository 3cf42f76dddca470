//! The operator's routes. They exist only when there is an admin token.

mod channels;
mod groups;
mod observers;
mod sites;

use std::sync::Arc;

use axum::extract::State;
use serde::{Serialize, de::DeserializeOwned};
use utoipa::ToSchema;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::results::SiteQuery;
use crate::{
    app::Operator,
    base::{canonical::Canonical, crypto::Digest},
    http::{
        Reply, Web,
        extract::{Path, Query},
        reply,
        upload::Upload,
    },
    rules::{evidence::Evidence, protocol::Refusal},
};

type SmallUpload = Upload<{ 64 * 1024 }>;

pub fn routes() -> OpenApiRouter<Arc<Web>> {
    OpenApiRouter::new()
        .merge(sites::routes())
        .merge(observers::routes())
        .merge(groups::routes())
        .merge(channels::routes())
        .routes(routes!(body))
        .routes(routes!(evidence_with_bodies))
}

/// The answer to a change that has nothing more to tell.
#[derive(Serialize, ToSchema)]
struct Done {
    ok: bool,
}

fn done() -> Reply {
    Ok(reply::json(&Done { ok: true }))
}

fn read<T: DeserializeOwned>(mut upload: SmallUpload) -> Result<T, Refusal> {
    Canonical::parse(&upload.take()).map_err(Refusal::malformed)?.read().map_err(Refusal::malformed)
}

/// A stored body
#[utoipa::path(
    get, path = "/api/admin/bodies/{sha256}", tag = "Admin", params(("sha256" = String, Path)),
    responses((status = OK, content_type = "application/octet-stream")),
)]
async fn body(operator: Operator, State(web): State<Arc<Web>>, Path(sha256): Path<Digest>) -> Reply {
    let body = web.hub.diffs.body(operator, sha256).await?;
    Ok(reply::attachment(&sha256.to_string(), reply::private(reply::BYTES, body.bytes())))
}

/// The signed evidence with its bodies, from which every cell can be made again
#[utoipa::path(
    get, path = "/api/admin/evidence", tag = "Admin", params(SiteQuery), responses((status = OK, body = Evidence)),
)]
async fn evidence_with_bodies(operator: Operator, State(web): State<Arc<Web>>, Query(site): Query<SiteQuery>) -> Reply {
    Ok(reply::private(
        reply::JSON,
        web.hub.documents.evidence(site.view(&web, operator.into()).await?, Some(operator)).await?,
    ))
}
