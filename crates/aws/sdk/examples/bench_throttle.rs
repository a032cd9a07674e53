//! `scripts/bench-aws-throttle`: a tight loop and a steady neighbour in one account, against EC2's token bucket.
#![allow(clippy::print_stdout, clippy::unwrap_used)]

#[path = "../tests/sdk/loopback.rs"]
mod loopback;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_sdk_ec2::Client;
use aws_sdk_ec2::config::{Credentials, SharedCredentialsProvider};
use careen_aws_sdk::{Aws, AwsOptions};
use futures::future::join_all;
use tokio::time::{Instant, sleep_until, timeout_at};

/// What EC2 documents for each action that only reads, for each account and region.
const BURST: f64 = 100.0;
const RATE: f64 = 20.0;
const LOOPS: usize = 4;

#[derive(Clone, Copy)]
enum Kind {
    Bare,
    Adaptive,
    Paced,
}

/// The tight loop's client, and the neighbour's calls a second. The last leaves less than the default limit takes.
const CASES: [(&str, Kind, u32); 4] = [
    ("Bare SDK", Kind::Bare, 5),
    ("SDK, adaptive retries", Kind::Adaptive, 5),
    ("Paced", Kind::Paced, 5),
    ("Paced", Kind::Paced, 14),
];

struct Account {
    tokens: f64,
    at: Instant,
    /// The tight loop's.
    requests: u32,
    throttles: u32,
}

impl Account {
    fn answer(&mut self, is_loop: bool) -> (u16, String) {
        let earlier = std::mem::replace(&mut self.at, Instant::now());
        self.tokens = BURST.min(self.tokens + (self.at - earlier).as_secs_f64() * RATE);
        self.requests += u32::from(is_loop);
        if self.tokens < 1.0 {
            self.throttles += u32::from(is_loop);
            return loopback::ec2_error(503, "RequestLimitExceeded");
        }
        self.tokens -= 1.0;
        (200, "<DescribeVpcsResponse/>".into())
    }
}

/// The SDK shares its retry state within a process by region, so a region each makes clients as separate as programs.
fn client(url: &str, key: String, kind: Kind) -> Client {
    let config = SdkConfig::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(url)
        .region(Region::new(key.clone()))
        .credentials_provider(SharedCredentialsProvider::new(Credentials::new(key, "dummy", None, None, "bench")))
        .retry_config(if matches!(kind, Kind::Adaptive) { RetryConfig::adaptive() } else { RetryConfig::standard() })
        .build();
    match kind {
        Kind::Paced => Aws::from_config(&config, &AwsOptions::default()).ec2(),
        Kind::Bare | Kind::Adaptive => Client::new(&config),
    }
}

/// Gives the neighbour's failed calls, after its retries.
async fn run(url: &str, account: usize, kind: Kind, neighbour_rate: u32, seconds: u32) -> usize {
    let tight = client(url, format!("loop-{account}"), kind);
    let neighbour = &client(url, format!("neighbour-{account}"), Kind::Bare);
    let start = Instant::now();
    let spin = || async {
        loop {
            let _ = tight.describe_vpcs().send().await;
        }
    };
    let steady = (0..neighbour_rate * seconds).map(|call| async move {
        sleep_until(start + Duration::from_secs(call.into()) / neighbour_rate).await;
        neighbour.describe_vpcs().send().await.is_err()
    });
    let loops = timeout_at(start + Duration::from_secs(seconds.into()), join_all((0..LOOPS).map(|_| spin())));
    let (_, failed): (Result<Vec<()>, _>, _) = tokio::join!(loops, join_all(steady));
    failed.into_iter().filter(|&failed| failed).count()
}

#[tokio::main]
async fn main() {
    let seconds = std::env::args().nth(1).and_then(|text| text.parse().ok()).expect("usage: bench_throttle SECONDS");
    let accounts = Arc::new(Mutex::new(HashMap::<usize, Account>::new()));
    let served = accounts.clone();
    let url = loopback::serve(move |key, _| {
        let (who, account) = key.split_once('-').unwrap();
        let full = Account { tokens: BURST, at: Instant::now(), requests: 0, throttles: 0 };
        served.lock().unwrap().entry(account.parse().unwrap()).or_insert(full).answer(who == "loop")
    })
    .await;
    let runs = CASES.into_iter().enumerate().map(|(account, (_, kind, rate))| {
        let url = url.clone();
        tokio::spawn(async move { run(&url, account, kind, rate, seconds).await })
    });
    let failures = join_all(runs).await;

    println!("| Tight loop | Its requests | Throttled | Answered a second | Neighbour | Its failed calls |");
    println!("|---|---|---|---|---|---|");
    for (account, ((name, _, rate), failed)) in CASES.into_iter().zip(failures).enumerate() {
        let Account { requests, throttles, .. } = accounts.lock().unwrap()[&account];
        let share = 100.0 * f64::from(throttles) / f64::from(requests);
        let answered = f64::from(requests - throttles) / f64::from(seconds);
        let neighbour = format!("{rate} a second | {} of {}", failed.unwrap(), rate * seconds);
        println!("| {name} | {requests} | {throttles} ({share:.1}%) | {answered:.1} | {neighbour} |");
    }
}
