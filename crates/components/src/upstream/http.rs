//! Requests with deadlines and retries.

use std::time::Duration;

use careen_core::{Failure, Result};
use reqwest::header::HeaderMap;
use reqwest::{Client, Request, RequestBuilder, Response, StatusCode, Url};
use tokio::time::{Instant, sleep, timeout};

use super::error::UpstreamError::{Fatal, Unreachable};
use super::error::{Outcome, UpstreamError};

/// It covers the lookup, a proxy's tunnel and the TLS handshake.
const CONNECT_LIMIT: Duration = Duration::from_secs(4);
/// For the answer to begin, and for each further piece of it.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
pub(super) const LARGEST_DOCUMENT: usize = 4 << 20;

/// How long to keep trying while nothing is gained.
struct Patience {
    attempts: u32,
    /// No attempt starts later than this.
    window: Duration,
}

/// A machine that reaches nothing learns so within seconds.
const UNTIL_REACHED: Patience = Patience { attempts: 4, window: Duration::from_secs(5) };
const ONCE_REACHED: Patience = Patience { attempts: 7, window: Duration::from_secs(100) };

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
}

/// Statuses that say something about the document, such as 401 and 404, are left to the caller.
pub(super) async fn get(request: RequestBuilder, limit: usize) -> Outcome<Document> {
    let mut attempts = Attempts::new(request)?;
    loop {
        let attempt = async {
            let response = attempts.send(HeaderMap::new()).await?;
            attempts.read(response, limit).await
        };
        match attempt.await {
            Ok(document) => return Ok(document),
            Err(error) => attempts.retry_after(error).await?,
        }
    }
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
    is_reached: bool,
    last_gain: Instant,
    failed: u32,
}

impl Attempts {
    pub(super) fn new(request: RequestBuilder) -> Result<Self> {
        let (client, request) = request.build_split();
        let request = request.map_err(reqwest::Error::without_url)?;
        let mut url = request.url().clone();
        url.set_query(None);
        Ok(Self { client, url: url.into(), request, is_reached: false, last_gain: Instant::now(), failed: 0 })
    }

    /// The server has delivered something, so earlier failures no longer count.
    pub(super) fn note_gain(&mut self) {
        (self.is_reached, self.last_gain, self.failed) = (true, Instant::now(), 0);
    }

    pub(super) async fn send(&mut self, headers: HeaderMap) -> Outcome<Response> {
        let mut request = self.request.try_clone().ok_or_else(|| Failure::new("a request cannot be repeated"))?;
        request.headers_mut().extend(headers);
        let answer = timeout(LONGEST_SILENCE, self.client.execute(request)).await;
        self.is_reached |= match &answer {
            Ok(Ok(response)) => !is_blocked(response.status()),
            Ok(Err(error)) => !error.is_connect() && !error.is_redirect(),
            Err(_) => true,
        };
        let response = arrived(answer)?;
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

    /// Pauses if another attempt is due, and otherwise hands the error back.
    pub(super) async fn retry_after(&mut self, error: UpstreamError) -> Outcome<()> {
        self.failed += 1;
        let Patience { attempts, window } = if self.is_reached { ONCE_REACHED } else { UNTIL_REACHED };
        if matches!(error, Fatal(_)) || self.failed >= attempts || self.last_gain.elapsed() > window {
            return Err(error.map(|failure| failure.within(&self.url)));
        }
        sleep((FIRST_PAUSE * (1 << (self.failed - 1))).mul_f32(0.5 + fastrand::f32() / 2.0)).await;
        Ok(())
    }
}

pub(super) async fn next_chunk(response: &mut Response) -> Outcome<Option<impl AsRef<[u8]> + use<>>> {
    arrived(timeout(LONGEST_SILENCE, response.chunk()).await)
}

fn arrived<T>(answer: Result<reqwest::Result<T>, tokio::time::error::Elapsed>) -> Outcome<T> {
    let answer = answer.map_err(|_| Unreachable(Failure::new(format!("nothing arrived for {LONGEST_SILENCE:?}"))))?;
    // The URL of a redirect may hold a signature.
    answer.map_err(|error| Unreachable(error.without_url().into()))
}
