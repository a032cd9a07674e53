use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_sts::config::{Credentials, SharedCredentialsProvider};
use aws_smithy_async::time::TimeSource;
use aws_smithy_runtime_api::client::http::{
    HttpConnector, HttpConnectorFuture, SharedHttpClient, SharedHttpConnector, http_client_fn,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use careen_aws_client::Pacer;
use tokio::time::Instant;

pub(crate) const VPCS: &str = "<DescribeVpcsResponse/>";

pub(crate) async fn sleep(seconds: f64) {
    tokio::time::sleep(Duration::from_secs_f64(seconds)).await;
}

/// Answers each request with a status and a body, and notes when it came.
#[derive(Clone, Debug)]
pub(crate) struct Network(Arc<Mutex<State>>);

#[derive(Debug)]
struct State {
    start: Instant,
    reply: (u16, String),
    latency: f64,
    requests: Vec<(f64, String)>,
}

impl Network {
    pub(crate) fn answering(status: u16, body: &str) -> Self {
        let state = State { start: Instant::now(), reply: (status, body.into()), latency: 0.0, requests: Vec::new() };
        Self(Arc::new(Mutex::new(state)))
    }

    pub(crate) fn answer(&self, status: u16, body: &str) {
        self.0.lock().unwrap().reply = (status, body.into());
    }

    pub(crate) fn set_latency(&self, seconds: f64) {
        self.0.lock().unwrap().latency = seconds;
    }

    /// The second and the `Authorization` header of each request since this was last asked.
    pub(crate) fn take_requests(&self) -> Vec<(f64, String)> {
        std::mem::take(&mut self.0.lock().unwrap().requests)
    }

    pub(crate) fn take_times(&self) -> Vec<f64> {
        self.take_requests().into_iter().map(|(time, _)| time).collect()
    }

    pub(crate) fn client(&self) -> SharedHttpClient {
        let connector = SharedHttpConnector::new(self.clone());
        http_client_fn(move |_, _| connector.clone())
    }

    pub(crate) fn pacer(&self, rules: &str) -> Pacer {
        Pacer::with_http_client(rules.parse().unwrap(), self.client())
    }

    /// One attempt a call. The SDK keeps a retry budget for each region in a global, so each gets a new region.
    pub(crate) fn config(&self) -> SdkConfig {
        static REGIONS: AtomicU32 = AtomicU32::new(1);
        SdkConfig::builder()
            .behavior_version(BehaviorVersion::latest())
            .endpoint_url("http://127.0.0.1:1")
            .http_client(self.client())
            .region(Region::new(format!("test-{}", REGIONS.fetch_add(1, Ordering::Relaxed))))
            .credentials_provider(SharedCredentialsProvider::new(Credentials::new("OWN", "dummy", None, None, "test")))
            .retry_config(RetryConfig::disabled())
            .time_source(PausedClock(Instant::now(), SystemTime::now()))
            .build()
    }
}

impl HttpConnector for Network {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let mut state = self.0.lock().unwrap();
        let time = state.start.elapsed().as_secs_f64();
        state.requests.push((time, request.headers().get("authorization").unwrap().into()));
        let ((status, body), latency) = (state.reply.clone(), state.latency);
        HttpConnectorFuture::new(async move {
            if latency > 0.0 {
                sleep(latency).await;
            }
            Ok(HttpResponse::new(status.try_into().unwrap(), body.into()))
        })
    }
}

#[derive(Debug)]
struct PausedClock(Instant, SystemTime);

impl TimeSource for PausedClock {
    fn now(&self) -> SystemTime {
        self.1 + self.0.elapsed()
    }
}

pub(crate) fn ec2(config: &SdkConfig, pacer: &Pacer) -> aws_sdk_ec2::Client {
    let config = aws_sdk_ec2::config::Builder::from(config).http_client(pacer.clone()).interceptor(pacer.clone());
    aws_sdk_ec2::Client::from_conf(config.build())
}

pub(crate) fn gaps(times: &[f64]) -> Vec<f64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[track_caller]
pub(crate) fn assert_times(actual: &[f64], expected: &[f64]) {
    let is_close = actual.len() == expected.len() && actual.iter().zip(expected).all(|(a, b)| (a - b).abs() < 0.02);
    assert!(is_close, "{actual:?} is not {expected:?}");
}
