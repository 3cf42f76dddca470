//! Connections, and what every request goes through on its way to a route and back.

use std::{
    collections::HashMap,
    convert::Infallible,
    net::IpAddr,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use axum::http::Version;
use axum::{
    Router,
    body::Body,
    http::{HeaderName, HeaderValue, Request, StatusCode, header},
    response::{IntoResponse, Response},
};
use futures_util::FutureExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use ipnet::IpNet;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower_http::{catch_panic::CatchPanic, set_header::SetResponseHeader};
use tower_service::Service;

use super::{
    answers::Answers,
    compression::accepts_gzip,
    extract::{Caller, client_address},
};
use crate::{
    app::Node,
    net::is_public,
    rules::protocol::{Code, Refusal},
    runtime::range_of,
};

const MAX_CONNECTIONS: usize = 8192;
/// A trusted proxy may have them all.
const CONNECTIONS_PER_ADDRESS: usize = MAX_CONNECTIONS / 4;
/// With more connections than this, none is kept for a further request, since an idle one holds on to its buffers.
const CROWD: usize = 512;
/// Also how long a connection may be idle between requests.
const HEADER_TIME: Duration = Duration::from_secs(20);
const BUFFER_BYTES: usize = 128 * 1024;
/// Every connection may hold this much while it waits for the rest.
const MAX_HEADER_BYTES: usize = 16 * 1024;
/// So that a client which never reads cannot hold an answer in memory for good.
const CONNECTION_LIFE: Duration = Duration::from_secs(10 * 60);
const STOPPING_TIME: Duration = Duration::from_secs(20);

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const NOSNIFF: HeaderValue = HeaderValue::from_static("nosniff");

const UNTRUSTED_PROXY: &str = "Requests carry X-Forwarded-For from a local address that --trusted-proxy does not \
     name, so every observer is recorded with the proxy's network and all share its limits.";
const LOOPBACK_URL: &str = "Requests arrive from other machines while --public-url is a loopback address, so links, \
     snippets and DeDi files are wrong for them. Set it to the address that visitors type, like \
     --public-url https://hub.example.";

struct Server {
    router: Router,
    node: Arc<Node>,
    trusted_proxies: Vec<IpNet>,
    /// Its public URL is a loopback address, and it is not the demo, whose other machines are simulated.
    url_may_be_wrong: bool,
    next_request_id: AtomicU64,

    tasks: TaskTracker,
    answers: Answers,
}

/// Serves until the node stops, and then finishes what was accepted.
pub async fn serve(listener: TcpListener, router: Router, node: Arc<Node>, trusted_proxies: Vec<IpNet>, is_demo: bool) {
    let stopping = node.jobs.stopping.clone();
    let host = node.public_url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let url_is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());

    let next_request_id = rand::random::<u64>().into();
    let server = Arc::new(Server {
        answers: Answers::new(node.cores.clone()),
        router,
        node,
        trusted_proxies,
        url_may_be_wrong: url_is_loopback && !is_demo,
        next_request_id,
        tasks: TaskTracker::new(),
    });
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let mut shares = HashMap::new();
    let accept = || async { (room.clone().acquire_owned().await, listener.accept().await) };
    while let Some((place, accepted)) = stopping.run_until_cancelled(accept()).await {
        match accepted {
            Ok((stream, peer)) => {
                let Some(share) = server.share_of(peer.ip(), &mut shares) else { continue };
                let connection = server.clone().connection(stream, peer.ip(), stopping.child_token());
                server.tasks.spawn(async move {
                    connection.await;
                    drop(place);
                    drop(share);
                });
            }
            Err(error) => {
                tracing::warn!("cannot accept a connection: {error}");
                sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    server.tasks.close();
    if timeout(STOPPING_TIME, server.tasks.wait()).await.is_err() {
        tracing::warn!("stopping with {} requests unanswered", server.tasks.len());
    }
}

/// A few fixed names, so that strangers cannot add labels to the metrics.
fn area(path: &str) -> &'static str {
    #[rustfmt::skip]
    const AREAS: [&str; 10] = [
        "/api/corroboration", "/api/observe/signed", "/api/observe/tasks", "/api/observe", "/api/admin", "/api", "/log",
        "/dedi",
        "/.well-known", "/site",
    ];
    AREAS.into_iter().find(|area| path.starts_with(area)).unwrap_or("other")
}

fn failure() -> Response {
    Code::Internal.because("The hub failed while answering. Its log says more.").into_response()
}

fn has_version(known: &HeaderValue, response: &Response) -> bool {
    let opaque = |tag: &[u8]| tag.trim_ascii().strip_prefix(b"W/").unwrap_or(tag.trim_ascii()).to_vec();
    let Some(current) = response.headers().get(header::ETAG).filter(|_| response.status() == StatusCode::OK) else {
        return false;
    };
    known == "*" || known.as_bytes().split(|&byte| byte == b',').any(|tag| opaque(tag) == opaque(current.as_bytes()))
}

impl Server {
    /// An address's connections each hold a reference to one token, so its count says how many there are.
    fn share_of(&self, peer: IpAddr, shares: &mut HashMap<IpNet, Arc<()>>) -> Option<Arc<()>> {
        if shares.len() > 2 * MAX_CONNECTIONS {
            shares.retain(|_, token| Arc::strong_count(token) > 1);
        }
        let token = shares.entry(range_of(peer.to_canonical())).or_default();
        let peer = peer.to_canonical();
        (Arc::strong_count(token) <= CONNECTIONS_PER_ADDRESS || self.trusts(peer)).then(|| token.clone())
    }

    fn trusts(&self, peer: IpAddr) -> bool {
        self.trusted_proxies.iter().any(|range| range.contains(&peer))
    }

    async fn connection(self: Arc<Self>, stream: TcpStream, peer: IpAddr, stopping: CancellationToken) {
        // An error here affects only this client, so it is ignored.
        let _ = stream.set_nodelay(true);
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIME).max_buf_size(BUFFER_BYTES);
        builder.max_header_size(MAX_HEADER_BYTES);
        let hang_up = CancellationToken::new();
        let service = service_fn(|request| self.clone().answer(request, peer, &hang_up));
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        let serve = async {
            tokio::select! {
                biased;
                _ = connection.as_mut() => return,
                _ = timeout(CONNECTION_LIFE, stopping.cancelled()) => connection.as_mut().graceful_shutdown(),
            }
            let _ = timeout(CONNECTION_LIFE, connection).await;
        };
        hang_up.run_until_cancelled(serve).await;
    }

    fn notice_misconfiguration(&self, peer: IpAddr, request: &Request<Incoming>) {
        let peer = peer.to_canonical();
        let forwarded = request.headers().contains_key("x-forwarded-for");
        if forwarded && !self.trusts(peer) && !is_public(peer) {
            self.node.notices.raise(UNTRUSTED_PROXY, || format!("If that is your proxy, add --trusted-proxy {peer}."));
        }
        let by_another_name = || {
            request.headers().get(header::HOST).is_some_and(|host| {
                !["127.", "localhost", "[::1]"].iter().any(|own| host.as_bytes().starts_with(own.as_bytes()))
            })
        };
        // Left to itself, nginx sends the hub's own address as the host, adds no header, and speaks HTTP/1.0.
        let is_proxied = forwarded || request.version() == Version::HTTP_10;
        if self.url_may_be_wrong && (is_proxied || !peer.is_loopback() && by_another_name()) {
            self.node.notices.set(LOOPBACK_URL, true);
        }
    }

    /// The middleware stands around the router. As layers inside it, each would be boxed and cloned for every request.
    fn route(&self, request: Request<Incoming>, request_id: u64) -> impl Future<Output = Response> + use<> {
        let routes = CatchPanic::custom(self.router.clone(), |_| failure());
        let routes = SetResponseHeader::overriding(routes, header::X_CONTENT_TYPE_OPTIONS, NOSNIFF);
        let mut routes = SetResponseHeader::overriding(routes, REQUEST_ID, HeaderValue::from(request_id));
        routes.call(request).map(|Ok(response)| response.map(Body::new))
    }

    async fn answer(
        self: Arc<Self>,
        mut request: Request<Incoming>,
        peer: IpAddr,
        hang_up: &CancellationToken,
    ) -> Result<Response, Infallible> {
        let started = Instant::now();
        let method = request.method().clone();
        let area = area(request.uri().path());
        self.notice_misconfiguration(peer, &request);
        let caller = client_address(peer, request.headers(), &self.trusted_proxies);
        let known = request.headers().get(header::IF_NONE_MATCH).cloned();
        // The answer to a form may hold a new secret beside what was typed, and its compressed size could give that away.
        let in_gzip = method.is_safe() && accepts_gzip(request.headers());
        request.extensions_mut().insert(Caller(caller));
        // The id is always our own, since a caller's would end up in the log.
        let request_id = self.next_request_id.fetch_add(1, Ordering::Relaxed);
        let routed = self.route(request, request_id);
        let _turn = if method.is_safe() { Some(self.node.fairness.read(caller).await) } else { None };
        // A change runs in a task of its own, so that a caller who hangs up cancels nothing.
        let mut response =
            if method.is_safe() { routed.await } else { self.tasks.spawn(routed).await.unwrap_or_else(|_| failure()) };
        response.headers_mut().append(header::VARY, HeaderValue::from_static("accept-encoding"));
        if known.is_some_and(|known| has_version(&known, &response)) {
            *response.status_mut() = StatusCode::NOT_MODIFIED;
            *response.body_mut() = Body::empty();
            response.headers_mut().remove(header::CONTENT_LENGTH);
        }
        if self.tasks.len() > CROWD {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let response = self.answers.send(response, caller, in_gzip, hang_up).await;

        let status = response.status().as_u16();
        let seconds = started.elapsed().as_secs_f64();
        let class = ["1xx", "2xx", "3xx", "4xx", "5xx"][usize::from(status / 100 - 1).min(4)];
        self.node.metrics.note_request(area, class, seconds);
        // Paths and sentences are left out: they hold whatever the caller sent.
        match response.extensions().get::<Refusal>().map(|refusal| refusal.code).filter(|&code| code != Code::NotFound)
        {
            Some(code) => tracing::info!(request_id, %method, area, status, ?code, seconds, "refused"),
            None => tracing::debug!(request_id, %method, area, status, seconds, "answered"),
        }
        Ok(response)
    }
}
