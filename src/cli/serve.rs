//! `serve` and `mirror`: from flags to a running node.

use std::{
    io::{self, IsTerminal},
    net::{IpAddr, SocketAddr},
    num::NonZeroU32,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::bail;
use anyhow::{Context, ensure};
use axum::Router;
use bytesize::ByteSize;
use clap::{Args, ValueEnum, builder::NonEmptyStringValueParser};
use ipnet::IpNet;
use tokio::net::TcpListener;
use url::Url;

use super::flags::{self, FetchFlags, KeyedStoreFlags, ProxyParser};
use crate::app::sites::Fetchers;
use crate::{app::Witnessing, net::Witness, rules::tlog::Quorum};
use crate::{
    app::{
        self, AdminToken, Hub, Node, Operator,
        dedi::{Crawler, Crawling},
        sites::{SetUp, Sites},
    },
    base::timestamp::Clock,
    http,
    net::{
        self, Fetcher, Guard, Via,
        asn::{self, Networks},
    },
    rules::{
        dedi::Listed,
        protocol::{Profile, TargetUrl, github},
    },
};
use crate::{
    net::Mailer,
    rules::channel::{Channel, ChannelKind},
};

#[derive(Args, Clone)]
struct NodeFlags {
    /// The address and port to serve on
    #[arg(long, default_value = "127.0.0.1:8080", value_name = "ADDR")]
    listen: String,
    /// Where others reach it; used in links, snippets and DeDi files [default: from --listen]
    #[arg(long, value_name = "URL", value_parser = flags::hub_url)]
    public_url: Option<Url>,
    #[command(flatten)]
    store: KeyedStoreFlags,
    /// A peer whose X-Forwarded-For is believed (repeatable)
    #[arg(long, value_name = "CIDR", value_delimiter = ',', value_parser = flags::range)]
    trusted_proxy: Vec<IpNet>,
    /// Take nothing new while the SQLite file's disk has less than this free
    #[arg(long, default_value = "200MB", value_name = "SIZE")]
    min_free_disk: ByteSize,
    /// For tests and benchmarks: lift rates, quotas, sites' budgets and the rationing of tasks
    #[arg(long)]
    no_rate_limits: bool,
    /// Have checkpoints cosigned by this C2SP tlog-witness, which has this verifier key (repeatable)
    #[arg(long, num_args = 2, value_names = ["URL", "KEY"], value_delimiter = ' ')]
    witness: Vec<String>,
    /// DeDi publishers to mirror, or URLs of a domains.txt, separated by commas
    #[arg(long, value_name = "DOMAINS", value_delimiter = ',')]
    crawl_domains: Vec<String>,
    /// How often each of them is crawled
    #[arg(long, default_value = "1h", value_name = "DURATION", value_parser = flags::duration)]
    crawl_interval: Duration,
    /// Crawl addresses that are not public too
    #[arg(long)]
    crawl_private: bool,
    /// Send alerts, downloads, crawls and requests to witnesses through this HTTP or SOCKS5 proxy
    #[arg(long, value_name = "URL", value_parser = ProxyParser)]
    outbound_proxy: Option<Url>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Enrolment {
    Open,
    Invite,
}

/// Run the hub
#[derive(Args, Clone)]
#[command(after_help = "Examples:
  observer-hub serve --watch example.com --asn-db dbip
  observer-hub serve --public-url https://hub.example --trusted-proxy 127.0.0.1 --asn-db dbip")]
pub struct Serve {
    /// Add this page if it is new; a bare domain means its home page (repeatable)
    #[arg(long, value_name = "URL")]
    watch: Vec<String>,
    /// Watch a URL even if its query looks like a secret; it becomes public for good
    #[arg(long)]
    public_query: bool,
    /// An ASN database: a .mmdb file, a URL to download one from, or `dbip` for DB-IP's free one
    #[arg(long, value_name = "PATH|URL|dbip")]
    asn_db: Option<asn::Source>,
    /// How often each page is read; the store keeps it [default: as last set, at first 1h]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    interval: Option<Duration>,
    /// The identities, as a JSON file of `[{id, headers}]`, or `built-in`; the store keeps them
    #[arg(long, value_name = "FILE")]
    profiles: Option<PathBuf>,
    /// An unusual header in --profiles that is no secret; it is published and sent to every site (repeatable)
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    public_header: Vec<String>,
    #[command(flatten)]
    node: NodeFlags,
    /// The requests a minute that one site may get from the hub and all its observers; the store keeps it [default: as
    /// last set, at first 120]
    #[arg(long, value_name = "N")]
    site_rate: Option<NonZeroU32>,
    /// Who runs this hub and how to reach them, for /about, which its agent string links to
    #[arg(long, value_name = "TEXT")]
    contact: Option<String>,
    /// Also read every page through this HTTP or SOCKS5 proxy, as a trusted observer. Add ,ADDRESS to say where sites
    /// see it (repeatable)
    #[arg(long, value_name = "NAME=PROXY")]
    via: Vec<String>,
    /// Make no primary scans
    #[arg(long)]
    no_scan: bool,
    /// The address that primary scans come from [default: a public address of this machine]
    #[arg(long, value_name = "IP")]
    hub_address: Option<IpAddr>,
    #[command(flatten)]
    fetch: FetchFlags,
    /// Fetch the sites that strangers claim or sign up, even at addresses that are not public
    #[arg(long)]
    allow_private_sites: bool,
    /// Opens the admin routes to this bearer token
    #[arg(long, value_name = "TOKEN", value_parser = NonEmptyStringValueParser::new())]
    admin_token: Option<String>,
    /// Show each site only to its group and the operator, and take only invited observers
    #[arg(long, conflicts_with = "public_diffs")]
    private: bool,
    /// Let a publisher add a site by serving a token on it
    #[arg(long)]
    signup: bool,
    /// Let anyone see diffs of pages' text, with addresses masked
    #[arg(long)]
    public_diffs: bool,
    /// Who may enrol: anyone, or only keys listed with `observer invite`
    #[arg(long, default_value = "open", value_name = "WHO")]
    enrolment: Enrolment,
    /// Whose tokens vouch for GitHub observers
    #[arg(long, default_value = github::ISSUER, value_name = "URL")]
    oidc_issuer: Url,
    /// Post each event here; `alert add` adds other channels
    #[arg(long, value_name = "URL", requires = "webhook_secret")]
    webhook: Option<String>,
    /// Signs each post, as Standard Webhooks says: whsec_ and a key in base64
    #[arg(long, value_name = "SECRET")]
    webhook_secret: Option<String>,
    /// Send e-mail through this server: smtps://USER:PASSWORD@HOST, or smtp://USER:PASSWORD@HOST?tls=required
    #[arg(long, value_name = "URL", requires = "mail_from")]
    smtp_url: Option<String>,
    /// Whom that e-mail is from
    #[arg(long, value_name = "ADDRESS")]
    mail_from: Option<String>,
    /// Delete bodies unused for this long, but for those of latest readings [default: keep for ever]
    #[arg(long, value_name = "DURATION", value_parser = flags::duration)]
    keep_bodies: Option<Duration>,
    #[arg(skip)]
    pub(super) demo: bool,
}

/// Mirror DeDi directories, and serve nothing else
#[derive(Args)]
#[command(after_help = "Example:\n  DEDI_CRAWL_DOMAINS=hub.example,registry.example observer-hub mirror")]
pub struct Mirror {
    #[command(flatten)]
    node: NodeFlags,
}

/// A node that is serving.
pub struct Running {
    /// Where it listens.
    pub address: SocketAddr,
    /// Stop it with [`Node::stop`].
    pub node: Arc<Node>,
}

impl Running {
    async fn until(self, signal: impl Future<Output = ()>) -> anyhow::Result<()> {
        tracing::info!(
            "serving on {} as {}, with the key {}",
            self.address,
            self.node.link(""),
            self.node.log.key().public().kid()
        );
        let outcome = tokio::select! {
            () = signal => Ok(()),
            () = self.node.key_changed() => Err(anyhow::anyhow!("`key rotate` has changed the key; start again with the new key file")),
        };
        tracing::info!("stopping");
        self.node.stop().await;
        outcome
    }
}

impl NodeFlags {
    fn listed(&self) -> anyhow::Result<Vec<Listed>> {
        let entries = self.crawl_domains.iter().flat_map(|entries| entries.split_whitespace());
        entries.map(str::parse).collect::<Result<_, _>>().map_err(anyhow::Error::msg).context("a domain to crawl")
    }

    fn witnesses(&self) -> anyhow::Result<Vec<Witness>> {
        let witness = |pair: &[String]| {
            let [url, key] = pair else { bail!("--witness takes a URL and a key") };
            let url = url.parse::<TargetUrl>().map_err(anyhow::Error::msg).context("--witness")?.url().clone();
            Ok(Witness { url, key: key.parse().map_err(anyhow::Error::msg).context("--witness")? })
        };
        let witnesses: Vec<Witness> = self.witness.chunks(2).map(witness).collect::<anyhow::Result<_>>()?;
        Quorum::new(witnesses.iter().map(|witness| witness.key.clone()).collect(), None).map_err(anyhow::Error::msg)?;
        Ok(witnesses)
    }

    async fn open(&self, clock: Clock) -> anyhow::Result<(TcpListener, Arc<Node>)> {
        let witnesses = self.witnesses()?;
        // The usual limit of 1,024 is less than a crowd of idle connections. Where it cannot be raised, it stays.
        let _ = rlimit::increase_nofile_limit(1 << 16);
        let listener =
            TcpListener::bind(&self.listen).await.with_context(|| format!("cannot listen on {}", self.listen))?;
        let mut address = listener.local_addr()?;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
            if self.public_url.is_none() {
                tracing::warn!(
                    "--public-url is not set, so links, snippets and DeDi files name {address}, which only this \
                     machine can use"
                );
            }
        }
        let public_url = self.public_url.clone().map_or_else(|| format!("http://{address}").parse(), Ok)?;
        let settings = app::Settings {
            public_url,
            clock,
            rate_limits: !self.no_rate_limits,
            disk_reserve: self.min_free_disk.0,
            witnesses,
            crawling: Crawling {
                listed: self.listed()?,
                interval: self.crawl_interval,
                is_unguarded: self.crawl_private,
            },
            outbound_proxy: self.outbound_proxy.clone(),
        };
        Ok((listener, Node::open(&self.store.store.location()?, &self.store.key_file(), settings).await?))
    }

    fn launch(&self, listener: TcpListener, router: Router, node: Arc<Node>, is_demo: bool) -> anyhow::Result<Running> {
        let address = listener.local_addr()?;
        let listed = self.listed()?;
        if !listed.is_empty() {
            let fetcher = node.fetcher(if self.crawl_private { Guard::open() } else { Guard::default() })?;
            Crawler::new(node.clone(), fetcher, listed).start(self.crawl_interval);
        }
        Witnessing::start(node.clone(), node.fetcher(Guard::open())?);
        Crawler::finish_interrupted_crawls(&node);
        node.jobs.spawn(http::serve(listener, router, node.clone(), self.trusted_proxy.clone(), is_demo));
        Ok(Running { address, node })
    }
}

/// One value may hold several targets, as `HUB_WATCH` must. A comma inside a path does not end one.
fn split_targets(value: &str) -> Vec<&str> {
    let mut targets = Vec::new();
    for mut rest in value.split_whitespace() {
        let ends_one = |(before, after): (&str, &str)| {
            after.is_empty()
                || after.starts_with("http://")
                || after.starts_with("https://")
                || !before.replace("://", "").contains('/')
        };
        while let Some((comma, _)) =
            rest.match_indices(',').find(|&(comma, _)| ends_one((&rest[..comma], &rest[comma + 1..])))
        {
            targets.push(&rest[..comma]);
            rest = &rest[comma + 1..];
        }
        targets.push(rest);
    }
    targets.retain(|target| !target.is_empty());
    targets
}

impl Serve {
    fn profile(&self) -> anyhow::Result<Option<Profile>> {
        let read = |file: &PathBuf| match file.as_os_str() == "built-in" {
            true => Ok(Profile::built_in()),
            false => Profile::parse(&flags::read_file(file, 1 << 20)?)
                .and_then(|profile| profile.check_public(&self.public_header).map(|()| profile))
                .map_err(|cause| anyhow::anyhow!("cannot use the profiles in {}: {cause}", file.display())),
        };
        self.profiles.as_ref().map(read).transpose()
    }

    fn webhook(&self) -> anyhow::Result<Option<Channel>> {
        let (Some(url), Some(secret)) = (&self.webhook, &self.webhook_secret) else { return Ok(None) };
        let key = Channel::key_in(secret).context(
            "--webhook-secret must be whsec_ and a key in base64, as receivers' libraries expect. \
             `echo whsec_$(openssl rand -base64 32)` makes one. To keep a secret without whsec_ as the key, pass \
             whsec_$(printf %s \"$SECRET\" | base64 -w0)",
        )?;
        let channel =
            Channel::parse(url, Some(ChannelKind::Webhook)).map_err(anyhow::Error::msg).context("--webhook")?;
        Ok(Some(channel.signed_with(&key)))
    }

    fn fetchers(&self, proxy: Option<&Url>) -> reqwest::Result<Fetchers> {
        let strangers_guard = if self.allow_private_sites { Guard::open() } else { Guard::default() };
        Ok(Fetchers {
            operators: Fetcher::new(self.fetch.guard(), proxy)?,
            strangers: Fetcher::new(strangers_guard, proxy)?,
        })
    }

    fn options(&self) -> anyhow::Result<app::Options> {
        let mailer = self.smtp_url.as_ref().zip(self.mail_from.as_ref()).map(|(url, from)| Mailer::new(url, from));
        let through = |via: Via| Ok((via.clone(), self.fetchers(Some(&via.proxy))?));
        let own_networks = Via::parse_all(&self.via)
            .map_err(anyhow::Error::msg)?
            .into_iter()
            .map(through)
            .collect::<anyhow::Result<_>>()?;
        Ok(app::Options {
            own_networks,
            networks: Networks::open(self.asn_db.clone().unwrap_or_default(), &self.node.store.store.data_dir)?,
            fetchers: self.fetchers(self.fetch.proxy.as_ref())?,
            takes_signups: self.signup,
            scan: !self.no_scan,
            // Through a proxy, scans do not come from this machine's address.
            hub_address: self
                .hub_address
                .or_else(|| net::public_addresses().next().filter(|_| self.fetch.proxy.is_none())),
            invite_only: self.enrolment == Enrolment::Invite,
            is_private: self.private,
            admin_token: self.admin_token.as_deref().map(AdminToken::new),
            oidc_issuer: self.oidc_issuer.clone(),
            webhook: self.webhook()?,
            mailer: mailer.transpose()?,
            keep_bodies: self.keep_bodies,
        })
    }

    /// Every flag is checked before the store is touched.
    pub async fn start(&self, clock: Clock) -> anyhow::Result<(Running, Arc<Hub>)> {
        let targets = self.watch.iter().flat_map(|value| split_targets(value)).map(str::parse);
        let targets: Vec<TargetUrl> =
            targets.collect::<Result<_, _>>().map_err(anyhow::Error::msg).context("--watch")?;
        if !self.public_query {
            targets.iter().try_for_each(TargetUrl::check_public).map_err(anyhow::Error::msg).context("--watch")?;
        }
        let profile = self.profile()?;
        let options = self.options()?;
        self.node.listed()?;
        if options.scan && options.hub_address.is_none() && self.asn_db.is_some() {
            tracing::info!(
                "this machine has no public address, so primary scans have no network; --hub-address names the one \
                 that they come from"
            );
        }
        let (listener, node) = self.node.open(clock).await?;
        Sites::set_up(
            &node,
            SetUp { profile, interval: self.interval, site_rate: self.site_rate.map(u32::from), pages: targets },
        )
        .await?;
        let hub = Hub::start(node.clone(), options).await?;
        for cause in hub.sites.stored_secrets(self.public_query, &self.public_header).await? {
            tracing::warn!("{cause}");
        }

        let options = http::Options { public_diffs: self.public_diffs, contact: self.contact.clone(), demo: self.demo };
        Ok((self.node.launch(listener, http::hub_router(hub.clone(), options), node, self.demo)?, hub))
    }

    pub(super) async fn run(self) -> anyhow::Result<()> {
        let signal = super::stop_signal()?;
        let (running, hub) = self.start(Clock::steady()).await?;
        // A log file is no place for a link that signs the operator in.
        if io::stderr().is_terminal() {
            let link = hub.access.login_link(Operator::at_the_command_line()).await?;
            eprintln!("\nOpen this to manage the hub. It works once, within an hour:\n\n    {link}\n");
        } else {
            tracing::info!("to manage the hub in a browser, open the link that `observer-hub login` prints");
        }
        running.until(signal).await
    }
}

impl Mirror {
    /// Returns once it is serving.
    pub async fn start(&self, clock: Clock) -> anyhow::Result<Running> {
        ensure!(
            !self.node.listed()?.is_empty(),
            "a mirror needs domains to crawl; name them in DEDI_CRAWL_DOMAINS or --crawl-domains"
        );
        let flags = &self.node.store;
        ensure!(
            !flags.finds_unnamed_key() || app::keys::has_one(&flags.store.location()?).await?,
            "{} may be a hub's key, and this mirror would sign with it. Give the mirror a --data-dir of its own, or name \
             its key with --key-file",
            flags.key_file().display()
        );
        let (listener, node) = self.node.open(clock).await?;
        ensure!(
            !node.has_a_hubs_store().await?,
            "{} is a hub's store, and a mirror would sign with the hub's key and write into its log. Give the mirror a \
             --data-dir and a store of its own, or pass --crawl-domains to `serve`",
            flags.store.location()?
        );
        self.node.launch(listener, http::mirror_router(node.clone()), node, false)
    }

    pub(super) async fn run(self) -> anyhow::Result<()> {
        let signal = super::stop_signal()?;
        self.start(Clock::steady()).await?.until(signal).await
    }
}
