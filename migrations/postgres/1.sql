-- The same tables as in ../sqlite/1.sql, which explains them. Text sorts by bytes here too.
CREATE TABLE head (
    version BIGINT NOT NULL,
    catalog_version BIGINT NOT NULL,
    size BIGINT NOT NULL,
    frontier BYTEA NOT NULL,
    state TEXT COLLATE "C" NOT NULL
);

CREATE TABLE settings (
    origin TEXT COLLATE "C" NOT NULL,
    kid TEXT COLLATE "C" NOT NULL,
    profile BYTEA NOT NULL,
    interval_ms BIGINT NOT NULL,
    assessed_size BIGINT NOT NULL,
    assessed_version BIGINT NOT NULL,
    bodies_expired_before BIGINT NOT NULL
);

CREATE TABLE log (leaf BIGINT PRIMARY KEY, hashes BYTEA NOT NULL, entry BYTEA NOT NULL);

CREATE TABLE targets (id BIGINT PRIMARY KEY, url TEXT COLLATE "C" NOT NULL, watched BIGINT NOT NULL, version BIGINT NOT NULL);
CREATE INDEX targets_by_version ON targets (version);

CREATE TABLE observers (id TEXT COLLATE "C" PRIMARY KEY, number BIGINT NOT NULL, version BIGINT NOT NULL, entry BYTEA NOT NULL);
CREATE INDEX observers_by_version ON observers (version);

CREATE TABLE activity (
    observer_id TEXT COLLATE "C" NOT NULL,
    asn BIGINT NOT NULL,
    network BYTEA NOT NULL,
    readings BIGINT NOT NULL,
    last_seen_at BIGINT NOT NULL,
    PRIMARY KEY (observer_id, asn)
);

CREATE TABLE readings (
    leaf BIGINT PRIMARY KEY,
    sha256 BYTEA NOT NULL UNIQUE,
    target_id BIGINT NOT NULL,
    observer_id TEXT COLLATE "C" NOT NULL,
    at BIGINT NOT NULL,
    previous BIGINT NOT NULL,
    reading BYTEA NOT NULL
);
CREATE INDEX readings_by_target ON readings (target_id, leaf);
CREATE INDEX primary_scans ON readings (target_id, leaf, observer_id) WHERE observer_id = 'hub:primary';

CREATE TABLE proofs (leaf BIGINT PRIMARY KEY, proof BYTEA NOT NULL);

CREATE TABLE latest (
    target_id BIGINT NOT NULL,
    observer_id TEXT COLLATE "C" NOT NULL,
    leaf BIGINT NOT NULL,
    previous BIGINT NOT NULL,
    at BIGINT NOT NULL,
    recheck BIGINT NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (target_id, observer_id)
);
CREATE INDEX latest_by_observer ON latest (observer_id, version);

CREATE TABLE bodies (
    sha256 BYTEA PRIMARY KEY,
    base BYTEA NOT NULL,
    target_id BIGINT NOT NULL,
    leaf BIGINT NOT NULL,
    used_at BIGINT NOT NULL,
    packed BYTEA NOT NULL
);
CREATE INDEX bodies_by_base ON bodies (base, target_id, leaf);

CREATE TABLE sites (
    target_id BIGINT PRIMARY KEY,
    url TEXT COLLATE "C" NOT NULL,
    trouble BIGINT NOT NULL,
    reassess_at BIGINT NOT NULL,
    assessment BYTEA NOT NULL
);
CREATE INDEX sites_by_trouble ON sites (trouble, url);
CREATE INDEX sites_by_reassessment ON sites (reassess_at);

CREATE TABLE scans (
    target_id BIGINT PRIMARY KEY,
    site TEXT COLLATE "C" NOT NULL,
    due_at BIGINT NOT NULL,
    control BIGINT NOT NULL,
    streak BIGINT NOT NULL,
    leased_until BIGINT NOT NULL,
    obstacle BYTEA NOT NULL
);
CREATE INDEX scans_by_due ON scans (due_at);

CREATE TABLE events (id BIGINT PRIMARY KEY, target_id BIGINT NOT NULL, at BIGINT NOT NULL, event BYTEA NOT NULL);
CREATE INDEX events_by_target ON events (target_id, id);

CREATE TABLE outbox (event_id BIGINT PRIMARY KEY, attempts BIGINT NOT NULL, due_at BIGINT NOT NULL);

CREATE TABLE presence (
    period BIGINT NOT NULL,
    network TEXT COLLATE "C" NOT NULL,
    observer_id TEXT COLLATE "C" NOT NULL,
    version BIGINT NOT NULL,
    PRIMARY KEY (period, network, observer_id)
);

CREATE TABLE invites (kid TEXT COLLATE "C" PRIMARY KEY);

CREATE TABLE site_checks (observer_id TEXT COLLATE "C" PRIMARY KEY, due_at BIGINT NOT NULL, failures BIGINT NOT NULL);

CREATE TABLE leases (name TEXT COLLATE "C" PRIMARY KEY, holder TEXT COLLATE "C" NOT NULL, leased_until BIGINT NOT NULL);

CREATE TABLE dedi_versions (
    leaf BIGINT PRIMARY KEY,
    namespace BYTEA NOT NULL,
    registry BYTEA NOT NULL,
    record BYTEA NOT NULL,
    folded_name TEXT COLLATE "C" NOT NULL,
    state TEXT COLLATE "C" NOT NULL,
    at BIGINT NOT NULL,
    replaced_by BIGINT NOT NULL,
    replaced_at BIGINT NOT NULL,
    created_by TEXT COLLATE "C" NOT NULL,
    content BYTEA NOT NULL
);
CREATE INDEX dedi_by_path ON dedi_versions (namespace, registry, record, leaf);
CREATE INDEX dedi_by_date ON dedi_versions (namespace, registry, leaf);
CREATE INDEX dedi_registries ON dedi_versions (namespace, leaf) WHERE length(record) = 0;
CREATE INDEX dedi_own ON dedi_versions (leaf) WHERE length(namespace) = 0;

CREATE TABLE dedi_sources (domain TEXT COLLATE "C" PRIMARY KEY, health BYTEA NOT NULL);

CREATE TABLE dedi_documents (
    domain TEXT COLLATE "C" NOT NULL,
    namespace BYTEA NOT NULL,
    registry BYTEA NOT NULL,
    url TEXT COLLATE "C" NOT NULL,
    etag BYTEA NOT NULL,
    valid_till BIGINT NOT NULL,
    sha256 BYTEA NOT NULL,
    PRIMARY KEY (domain, namespace, registry)
);

CREATE TABLE dedi_originals (
    domain TEXT COLLATE "C" NOT NULL,
    sha256 BYTEA NOT NULL,
    packed BYTEA NOT NULL,
    PRIMARY KEY (domain, sha256)
);

CREATE TABLE dedi_namespaces (namespace BYTEA PRIMARY KEY, domain TEXT COLLATE "C" NOT NULL, shown_below BIGINT NOT NULL);

CREATE TABLE dedi_crawls (
    domain TEXT COLLATE "C" PRIMARY KEY,
    turn BIGINT NOT NULL,
    committed BIGINT NOT NULL,
    at BIGINT NOT NULL,
    documents BYTEA NOT NULL
);

CREATE TABLE dedi_pieces (number BIGINT PRIMARY KEY, domain TEXT COLLATE "C" NOT NULL, packed BYTEA NOT NULL);
CREATE INDEX dedi_pieces_by_domain ON dedi_pieces (domain, number);

CREATE VIEW database_clock AS SELECT CAST(EXTRACT(EPOCH FROM clock_timestamp()) * 1000 AS BIGINT) AS now;
