-- One row. Every transaction locks it first, so versions and leaves are given out in commit order.
CREATE TABLE head (
    version BIGINT NOT NULL,
    catalog_version BIGINT NOT NULL,
    size BIGINT NOT NULL,
    frontier BLOB NOT NULL,
    state TEXT NOT NULL
);

-- One row.
CREATE TABLE settings (
    origin TEXT NOT NULL,
    kid TEXT NOT NULL,
    profile BLOB NOT NULL,
    interval_ms BIGINT NOT NULL,
    assessed_size BIGINT NOT NULL,
    assessed_version BIGINT NOT NULL,
    bodies_expired_before BIGINT NOT NULL
);

-- `hashes` are the tree's nodes that this leaf completes, from its own hash up.
CREATE TABLE log (leaf INTEGER PRIMARY KEY, hashes BLOB NOT NULL, entry BLOB NOT NULL);

CREATE TABLE targets (id INTEGER PRIMARY KEY, url TEXT NOT NULL, watched BIGINT NOT NULL, version BIGINT NOT NULL);
CREATE INDEX targets_by_version ON targets (version);

-- `id` is the observer's in lower case, and `number` its place in the order of enrolment.
CREATE TABLE observers (id TEXT PRIMARY KEY, number BIGINT NOT NULL, version BIGINT NOT NULL, entry BLOB NOT NULL);
CREATE INDEX observers_by_version ON observers (version);

-- `asn` is -1 for an unknown network.
CREATE TABLE activity (
    observer_id TEXT NOT NULL,
    asn BIGINT NOT NULL,
    network BLOB NOT NULL,
    readings BIGINT NOT NULL,
    last_seen_at BIGINT NOT NULL,
    PRIMARY KEY (observer_id, asn)
) WITHOUT ROWID;

-- `previous` is the leaf that this one replaced as the latest, or -1.
CREATE TABLE readings (
    leaf INTEGER PRIMARY KEY,
    sha256 BLOB NOT NULL UNIQUE,
    target_id BIGINT NOT NULL,
    observer_id TEXT NOT NULL,
    at BIGINT NOT NULL,
    previous BIGINT NOT NULL,
    reading BLOB NOT NULL
);
CREATE INDEX readings_by_target ON readings (target_id, leaf);
CREATE INDEX primary_scans ON readings (target_id, leaf, observer_id) WHERE observer_id = 'hub:primary';

-- A reading's envelope and signature. Few queries want them, and together the two rows would each fill a page.
CREATE TABLE proofs (leaf INTEGER PRIMARY KEY, proof BLOB NOT NULL);

CREATE TABLE latest (
    target_id BIGINT NOT NULL,
    observer_id TEXT NOT NULL,
    leaf BIGINT NOT NULL,
    previous BIGINT NOT NULL,
    at BIGINT NOT NULL,
    recheck BIGINT NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (target_id, observer_id)
) WITHOUT ROWID;
CREATE INDEX latest_by_observer ON latest (observer_id, version);

-- `base` is empty, or the body that this one is packed against. A base has no base of its own.
CREATE TABLE bodies (
    sha256 BLOB PRIMARY KEY,
    base BLOB NOT NULL,
    target_id BIGINT NOT NULL,
    leaf BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    packed BLOB NOT NULL
);
CREATE INDEX bodies_by_base ON bodies (base, target_id, leaf);

-- A row for each watched target. `trouble` ranks its state, worst first.
CREATE TABLE sites (
    target_id INTEGER PRIMARY KEY,
    url TEXT NOT NULL,
    trouble BIGINT NOT NULL,
    reassess_at BIGINT NOT NULL,
    assessment BLOB NOT NULL
);
CREATE INDEX sites_by_trouble ON sites (trouble, url);
CREATE INDEX sites_by_reassessment ON sites (reassess_at);

CREATE TABLE scans (
    target_id INTEGER PRIMARY KEY,
    site TEXT NOT NULL,
    due_at BIGINT NOT NULL,
    control BIGINT NOT NULL,
    streak BIGINT NOT NULL,
    leased_until BIGINT NOT NULL,
    obstacle BLOB NOT NULL
);
CREATE INDEX scans_by_due ON scans (due_at);

CREATE TABLE events (id INTEGER PRIMARY KEY, target_id BIGINT NOT NULL, at BIGINT NOT NULL, event BLOB NOT NULL);
CREATE INDEX events_by_target ON events (target_id, id);

CREATE TABLE outbox (event_id INTEGER PRIMARY KEY, attempts BIGINT NOT NULL, due_at BIGINT NOT NULL);

-- Who asked for tasks from which network, in this interval and the last.
CREATE TABLE presence (
    period BIGINT NOT NULL,
    network TEXT NOT NULL,
    observer_id TEXT NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (period, network, observer_id)
) WITHOUT ROWID;

CREATE TABLE invites (kid TEXT PRIMARY KEY);

CREATE TABLE site_checks (observer_id TEXT PRIMARY KEY, due_at BIGINT NOT NULL, failures BIGINT NOT NULL);

CREATE TABLE leases (name TEXT PRIMARY KEY, holder TEXT NOT NULL, leased_until BIGINT NOT NULL);

-- A namespace has an empty `registry` and `record`, and a registry an empty `record`.
-- While a version is current, `replaced_by` and `replaced_at` are the largest BIGINT.
CREATE TABLE dedi_versions (
    leaf INTEGER PRIMARY KEY,
    namespace BLOB NOT NULL,
    registry BLOB NOT NULL,
    record BLOB NOT NULL,
    folded_name TEXT NOT NULL,
    state TEXT NOT NULL,
    at BIGINT NOT NULL,
    replaced_by BIGINT NOT NULL,
    replaced_at BIGINT NOT NULL,
    created_by TEXT NOT NULL,
    content BLOB NOT NULL
);
CREATE INDEX dedi_by_path ON dedi_versions (namespace, registry, record, leaf);
CREATE INDEX dedi_by_date ON dedi_versions (namespace, registry, leaf);
CREATE INDEX dedi_registries ON dedi_versions (namespace, leaf) WHERE length(record) = 0;
CREATE INDEX dedi_own ON dedi_versions (leaf) WHERE length(namespace) = 0;

CREATE TABLE dedi_sources (domain TEXT PRIMARY KEY, health BLOB NOT NULL);

-- A manifest has an empty `namespace` and `registry`.
CREATE TABLE dedi_documents (
    domain TEXT NOT NULL,
    namespace BLOB NOT NULL,
    registry BLOB NOT NULL,
    url TEXT NOT NULL,
    etag BLOB NOT NULL,
    valid_till BIGINT NOT NULL,
    sha256 BLOB NOT NULL,
    PRIMARY KEY (domain, namespace, registry)
);

-- The publisher's own bytes.
CREATE TABLE dedi_originals (
    domain TEXT NOT NULL,
    sha256 BLOB NOT NULL,
    packed BLOB NOT NULL,
    PRIMARY KEY (domain, sha256)
);

-- Whose each mirrored namespace is. `shown_below` is the largest BIGINT except while a crawl is being logged.
CREATE TABLE dedi_namespaces (namespace BLOB PRIMARY KEY, domain TEXT NOT NULL, shown_below BIGINT NOT NULL);

-- A domain's last crawl, until it is shown. `at` and `documents` are set when it is committed.
CREATE TABLE dedi_crawls (
    domain TEXT PRIMARY KEY,
    turn BIGINT NOT NULL,
    committed BIGINT NOT NULL,
    at BIGINT NOT NULL,
    documents BLOB NOT NULL
);

-- Versions that wait to be logged. `number` is the transaction that set them aside.
CREATE TABLE dedi_pieces (number INTEGER PRIMARY KEY, domain TEXT NOT NULL, packed BLOB NOT NULL);
CREATE INDEX dedi_pieces_by_domain ON dedi_pieces (domain, number);

CREATE VIEW database_clock AS SELECT CAST(unixepoch('subsec') * 1000 AS BIGINT) AS now;
