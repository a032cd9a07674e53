//! A small HTTP server, one request to a connection.

use std::time::Duration;

use futures::{FutureExt, StreamExt, stream};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{Request, Response, StatusCode};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

const LONGEST_REQUEST: usize = 64 << 10;
const CONNECTIONS: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_secs(5);

/// A status, a media type and a body.
pub struct Reply(pub StatusCode, pub &'static str, pub String);

/// Serves until it is dropped. `limit` is for each connection.
pub async fn serve<F>(listener: TcpListener, limit: Duration, answer: impl Fn(Parts) -> F)
where
    F: Future<Output = Reply>,
{
    let respond = |Reply(status, kind, body)| Response::builder().status(status).header(CONTENT_TYPE, kind).body(body);
    let service = &service_fn(|request: Request<_>| answer(request.into_parts().0).map(respond));
    let mut http = http1::Builder::new();
    let http = &*http.keep_alive(false).half_close(true).max_buf_size(LONGEST_REQUEST);
    let connections = stream::poll_fn(|context| listener.poll_accept(context).map(Some));
    let handled = connections.for_each_concurrent(CONNECTIONS, |accepted| async move {
        match accepted {
            Ok((stream, _)) => drop(timeout(limit, http.serve_connection(TokioIo::new(stream), service)).await),
            // Most likely out of descriptors, for now.
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    });
    handled.await;
}
