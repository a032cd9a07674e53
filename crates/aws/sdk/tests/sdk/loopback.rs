//! A server on loopback for the services that take forms, for loads that moto is too slow for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;

/// About what a call within a region takes.
const LATENCY: Duration = Duration::from_millis(20);

/// `answer` gets a request's access key and its form, and gives a status and a body. Gives the server's URL.
pub(crate) async fn serve(answer: impl Fn(&str, &str) -> (u16, String) + Send + Sync + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let answer = Arc::new(answer);
    let service = service_fn(move |request: http::Request<Incoming>| {
        let answer = answer.clone();
        async move {
            let signature = request.headers()["authorization"].to_str().unwrap();
            let key = signature.split(['=', '/']).nth(1).unwrap().to_owned();
            let form = request.into_body().collect().await.unwrap().to_bytes();
            let (status, body) = answer(&key, str::from_utf8(&form).unwrap());
            tokio::time::sleep(LATENCY).await;
            Ok::<_, Infallible>(http::Response::builder().status(status).body(body).unwrap())
        }
    });
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()));
        }
    });
    url
}

pub(crate) fn ec2_error(status: u16, code: &str) -> (u16, String) {
    (status, format!("<Response><Errors><Error><Code>{code}</Code></Error></Errors></Response>"))
}
