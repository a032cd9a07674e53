//! Requests with deadlines and retries.

use std::error::Error;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder, Retryable};
use careen_core::{Context, Failure, Result};
use reqwest::header::HeaderMap;
use reqwest::{Client, Request, RequestBuilder, Response, StatusCode, Url};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout};
use tracing::debug;

use super::error::Outcome;
use super::error::UpstreamError::{Fatal, Unreachable};

/// It covers the lookup, a proxy's tunnel and the TLS handshake.
const CONNECT_LIMIT: Duration = Duration::from_secs(4);
/// For the answer to begin, and for each further piece of it.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
/// The jitter adds up to as much again.
const PAUSES: ExponentialBuilder =
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(125)).with_jitter().without_max_times();
pub(super) const LARGEST_DOCUMENT: usize = 4 << 20;
/// The code of a failure in which the server answered a TLS handshake with something else.
pub const NOT_TLS: &str = "NotTls";

/// How long to keep trying while nothing is gained.
struct RetryLimit {
    retries: usize,
    /// No attempt starts later than this.
    window: Duration,
}

/// A machine that reaches nothing learns so within seconds.
const UNTIL_REACHED: RetryLimit = RetryLimit { retries: 3, window: Duration::from_secs(5) };
const ONCE_REACHED: RetryLimit = RetryLimit { retries: 6, window: Duration::from_secs(100) };

/// Takes its proxy from `HTTPS_PROXY` and `NO_PROXY`, and its CAs from the system or `SSL_CERT_FILE`.
pub(super) fn client() -> Outcome<Client> {
    builder().build().map_err(|error| Unreachable(Failure::from(error).within("could not set up TLS")))
}

pub(super) fn builder() -> reqwest::ClientBuilder {
    Client::builder().user_agent(concat!("careen/", env!("CARGO_PKG_VERSION"))).connect_timeout(CONNECT_LIMIT)
}

/// A mirror's address. The scheme may be left out.
pub(super) fn base_url(setting: &str, value: &str) -> Result<Url> {
    let scheme = if value.contains("://") { "" } else { "https://" };
    Url::parse(&format!("{scheme}{}", value.trim_end_matches('/')))
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none() && url.fragment().is_none())
        .ok_or_else(|| {
            Failure::bad_input(format!("{setting} is not the address of an HTTP server"))
                .hint("write it as https://host[:port][/path]")
        })
}

/// An answer that is read whole.
pub(super) struct Document {
    pub url: String,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Document {
    pub(super) fn successful(self) -> Outcome<Self> {
        check_status(self.status).map_err(|error| error.map(|failure| failure.within(&self.url)))?;
        Ok(self)
    }

    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).with_context(|| format!("could not read {}", self.url))
    }
}

/// Statuses that say something about the document, such as 401 and 404, are left to the caller.
pub(super) async fn get(request: RequestBuilder, limit: usize) -> Outcome<Document> {
    let attempts = Attempts::new(request)?;
    attempts.run(|| async { attempts.read(attempts.send(HeaderMap::new()).await?, limit).await }).await
}

pub(super) fn check_digest(found: &str, published: &str) -> Result<()> {
    if found == published {
        return Ok(());
    }
    Err(Failure::new(format!("checksum mismatch: its SHA-256 is {found}, and upstream published {published}"))
        .hint("a mirror or a proxy may hold a bad copy; check it, then try again"))
}

pub(super) fn check_status(status: StatusCode) -> Outcome<()> {
    let failure = || Failure::new(format!("the answer was {status}"));
    match status.as_u16() {
        200 => Ok(()),
        408 | 429 | 500.. => Err(Unreachable(failure())),
        _ if is_blocked(status) => Err(Unreachable(failure())),
        _ => Err(Fatal(failure())),
    }
}

/// Upstream's files are public, so these come from a proxy or a firewall.
fn is_blocked(status: StatusCode) -> bool {
    matches!(status.as_u16(), 403 | 407 | 451)
}

/// One request, and how often it has been tried.
pub(super) struct Attempts {
    client: Client,
    request: Request,
    /// For messages. It has no password, which reqwest has moved to a header, and no query, which may hold a token.
    url: String,
    is_reached: AtomicBool,
    /// Since the last failure.
    has_gained: AtomicBool,
}

impl Attempts {
    pub(super) fn new(request: RequestBuilder) -> Result<Self> {
        let (client, request) = request.build_split();
        let request = request.map_err(reqwest::Error::without_url)?;
        let mut url = request.url().clone();
        url.set_query(None);
        Ok(Self { client, url: url.into(), request, is_reached: false.into(), has_gained: false.into() })
    }

    /// For a host that has answered another request.
    pub(super) fn reached(self) -> Self {
        Self { is_reached: true.into(), ..self }
    }

    /// The server has delivered something, so earlier failures no longer count.
    pub(super) fn note_gain(&self) {
        self.has_gained.store(true, Relaxed);
    }

    pub(super) async fn send(&self, headers: HeaderMap) -> Outcome<Response> {
        let mut request = self.request.try_clone().ok_or_else(|| Failure::new("a request cannot be repeated"))?;
        request.headers_mut().extend(headers);
        let answer = timeout(LONGEST_SILENCE, self.client.execute(request)).await;
        let is_reached = match &answer {
            Ok(Ok(response)) => !is_blocked(response.status()),
            Ok(Err(error)) => !error.is_connect() && !error.is_redirect(),
            Err(_) => true,
        };
        self.is_reached.fetch_or(is_reached, Relaxed);
        let response = arrived(answer)?;
        debug!("{} {}: {}", self.request.method(), self.url, response.status());
        match check_status(response.status()) {
            Err(error @ Unreachable(_)) => Err(error),
            _ => Ok(response),
        }
    }

    pub(super) async fn read(&self, mut response: Response, limit: usize) -> Outcome<Document> {
        let mut body = Vec::new();
        while let Some(chunk) = next_chunk(&mut response).await? {
            body.extend_from_slice(chunk.as_ref());
            if body.len() > limit {
                return Err(Fatal(Failure::new(format!("the answer is larger than {} MiB", limit >> 20))));
            }
        }
        Ok(Document { url: self.url.clone(), status: response.status(), headers: response.headers().clone(), body })
    }

    pub(super) async fn run<T, F: Future<Output = Outcome<T>>>(&self, attempt: impl FnMut() -> F) -> Outcome<T> {
        let retried = attempt.retry(self.pauses()).when(|error| matches!(error, Unreachable(_)));
        let retried = retried.notify(|error, pause| debug!("{}: {}; again in {pause:.1?}", self.url, error.failure()));
        retried.await.map_err(|error| error.map(|failure| failure.within(&self.url)))
    }

    fn pauses(&self) -> impl Iterator<Item = Duration> {
        let afresh = || (Instant::now(), PAUSES.build().enumerate());
        let (mut last_gain, mut pauses) = afresh();
        std::iter::from_fn(move || {
            if self.has_gained.swap(false, Relaxed) {
                (last_gain, pauses) = afresh();
            }
            let limit = if self.is_reached.load(Relaxed) { ONCE_REACHED } else { UNTIL_REACHED };
            let (retries, pause) = pauses.next()?;
            (retries < limit.retries && last_gain.elapsed() <= limit.window).then_some(pause)
        })
    }
}

pub(super) async fn next_chunk(response: &mut Response) -> Outcome<Option<impl AsRef<[u8]> + use<>>> {
    arrived(timeout(LONGEST_SILENCE, response.chunk()).await)
}

fn arrived<T>(answer: Result<reqwest::Result<T>, tokio::time::error::Elapsed>) -> Outcome<T> {
    let answer = answer.map_err(|_| Unreachable(Failure::new(format!("nothing arrived for {LONGEST_SILENCE:?}"))))?;
    answer.map_err(|error| {
        let code = is_not_tls(&error).then(|| NOT_TLS.to_owned());
        // The URL of a redirect may hold a signature.
        Unreachable(Failure { code, ..error.without_url().into() })
    })
}

fn is_not_tls(error: &(dyn Error + 'static)) -> bool {
    // An I/O error hides what it wraps from `source`.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => is_not_tls(wrapped),
        None if matches!(error.downcast_ref(), Some(rustls::Error::InvalidMessage(_))) => true,
        None => error.source().is_some_and(is_not_tls),
    }
}
