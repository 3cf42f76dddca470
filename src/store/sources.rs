//! The domains that are mirrored: how their crawls went, their own bytes, and the one transaction of a crawl.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Error, Result, Store, packing, sql::Json, transaction::Transaction};
use crate::{
    dedi::{self, Change, Path, Pin, Step},
    protocol::Refusal,
    timestamp::Timestamp,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Health {
    pub last_attempt: Option<Timestamp>,
    pub last_success: Option<Timestamp>,
    /// Null once a crawl has succeeded again.
    pub last_error: Option<String>,
    /// The key that signed in place of the pinned one.
    pub offered_key: Option<Pin>,
}

/// A manifest or a file, exactly as its publisher served it.
#[derive(Clone)]
pub struct Document {
    /// Its registry; the empty path for a manifest.
    pub path: Path,
    pub url: String,
    pub etag: Vec<u8>,
    pub valid_till: Timestamp,
    packed: Vec<u8>,
}

impl Document {
    pub fn new(path: Path, url: String, etag: Vec<u8>, valid_till: Timestamp, bytes: &[u8]) -> Self {
        Self { path, url, etag, valid_till, packed: packing::pack(bytes) }
    }

    pub fn bytes(&self) -> Result<Vec<u8>> {
        packing::unpack(&self.packed)
    }
}

/// All that one crawl changes.
pub struct Crawl {
    pub domain: String,
    /// The log's size when the steps were worked out.
    pub log_size: i64,
    pub namespaces: Vec<String>,
    pub steps: Vec<Step>,
    pub documents: Vec<Document>,
    pub at: Timestamp,
}

type DocumentRow = (Vec<u8>, Vec<u8>, String, Vec<u8>, Timestamp, Vec<u8>);

fn document((namespace, registry, url, etag, valid_till, packed): DocumentRow) -> Document {
    let path = Path::registry(&String::from_utf8_lossy(&namespace), &String::from_utf8_lossy(&registry));
    Document { path, url, etag, valid_till, packed }
}

impl Store {
    pub async fn sources(&self) -> Result<Vec<(String, Health)>> {
        let rows =
            sqlx::query_as("SELECT domain, health FROM dedi_sources ORDER BY domain").fetch_all(&self.readers).await?;
        Ok(rows.into_iter().map(|(domain, Json(health))| (domain, health)).collect())
    }

    pub async fn source_health(&self, domain: &str) -> Result<Option<Health>> {
        let select = sqlx::query_scalar("SELECT health FROM dedi_sources WHERE domain = $1").bind(domain);
        Ok(select.fetch_optional(&self.readers).await?.map(|Json(health)| health))
    }

    pub async fn documents(&self, domain: &str) -> Result<Vec<Document>> {
        let select = sqlx::query_as(
            "SELECT namespace, registry, url, etag, valid_till, packed FROM dedi_documents WHERE domain = $1",
        );
        Ok(select.bind(domain).fetch_all(&self.readers).await?.into_iter().map(document).collect())
    }

    pub async fn document(&self, domain: &str, path: &Path) -> Result<Option<Document>> {
        let select = "SELECT namespace, registry, url, etag, valid_till, packed FROM dedi_documents
                      WHERE domain = $1 AND namespace = $2 AND registry = $3";
        let select = sqlx::query_as(select).bind(domain).bind(path.namespace.as_bytes()).bind(path.registry.as_bytes());
        Ok(select.fetch_optional(&self.readers).await?.map(document))
    }

    /// Until when the publisher vouches for a mirrored registry.
    pub async fn valid_till(&self, domain: &str, path: &Path) -> Result<Option<Timestamp>> {
        let select = sqlx::query_scalar(
            "SELECT valid_till FROM dedi_documents WHERE domain = $1 AND namespace = $2 AND registry = $3",
        );
        let select = select.bind(domain).bind(path.namespace.as_bytes()).bind(path.registry.as_bytes());
        Ok(select.fetch_optional(&self.readers).await?)
    }

    /// Records how a source is doing, together with a change to its pin.
    pub async fn note_source(&self, domain: &str, health: &Health, pin: Vec<Change>, now: Timestamp) -> Result<()> {
        let mut tx = self.begin().await?;
        tx.publish(pin, now).await?;
        tx.put_health(domain, health).await?;
        tx.commit().await
    }

    pub async fn ingest(&self, crawl: Crawl, pin: Vec<Change>) -> Result<()> {
        let Crawl { domain, log_size, namespaces, steps, documents, at } = crawl;
        let mut tx = self.begin().await?;
        let author = dedi::crawler_of(&domain);
        let meanwhile =
            sqlx::query("SELECT leaf FROM dedi_versions WHERE leaf >= $1 AND created_by IN ($2, $3) LIMIT 1");
        if meanwhile.bind(log_size).bind(&author).bind(dedi::OPERATOR).fetch_optional(&mut *tx.db).await?.is_some() {
            return Err(Error::Refused(Refusal::overloaded("Another crawl or a new pin came in between.")));
        }
        for namespace in &namespaces {
            if let Some(owner) =
                tx.dedi_current(&Path::namespace(namespace)).await?.filter(|owner| owner.change.created_by != author)
            {
                let owner = owner.change.mirror_of().unwrap_or("this node");
                return Err(Error::Unusable(format!("the namespace {namespace:?} is mirrored from {owner}")));
            }
        }
        tx.publish(pin, at).await?;
        tx.put_versions(steps, at).await?;
        sqlx::query("DELETE FROM dedi_documents WHERE domain = $1").bind(&domain).execute(&mut *tx.db).await?;
        let rows = documents.into_iter().map(|Document { path, url, etag, valid_till, packed }| {
            (&*domain, path.namespace.into_bytes(), path.registry.into_bytes(), url, etag, valid_till, packed)
        });
        self.dialect.many("INSERT INTO dedi_documents VALUES {rows}", rows).execute(&mut tx.db).await?;
        tx.put_health(&domain, &Health { last_attempt: Some(at), last_success: Some(at), ..Health::default() }).await?;
        tx.commit().await
    }
}

impl Transaction {
    async fn put_health(&mut self, domain: &str, health: &Health) -> Result<()> {
        let upsert = sqlx::query(
            "INSERT INTO dedi_sources VALUES ($1, $2) ON CONFLICT (domain) DO UPDATE SET health = excluded.health",
        );
        Ok(upsert.bind(domain).bind(Json(health)).execute(&mut *self.db).await.map(drop)?)
    }
}
