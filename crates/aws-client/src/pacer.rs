//! The two halves that join the buckets to an SDK client. An interceptor knows the operation but cannot wait, and an
//! HTTP client can wait but sees only bytes, so the first hands the second a ticket inside the request.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use aws_smithy_runtime::client::defaults::default_http_client_plugin_v2;
use aws_smithy_runtime::client::retries::classifiers::run_classifiers_on_ctx;
use aws_smithy_runtime_api::box_error::BoxError;
use aws_smithy_runtime_api::client::behavior_version::BehaviorVersion;
use aws_smithy_runtime_api::client::connector_metadata::ConnectorMetadata;
use aws_smithy_runtime_api::client::http::{
    HttpClient, HttpConnector, HttpConnectorFuture, HttpConnectorSettings, SharedHttpClient, SharedHttpConnector,
};
use aws_smithy_runtime_api::client::interceptors::Intercept;
use aws_smithy_runtime_api::client::interceptors::context::{
    AfterDeserializationInterceptorContextRef, BeforeTransmitInterceptorContextMut,
};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, Metadata};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_runtime_api::client::retries::classifiers::{RetryAction, RetryReason};
use aws_smithy_runtime_api::client::runtime_components::{RuntimeComponents, RuntimeComponentsBuilder};
use aws_smithy_runtime_api::client::runtime_plugin::RuntimePlugin;
use aws_smithy_runtime_api::client::stalled_stream_protection::StalledStreamProtectionConfig;
use aws_smithy_types::config_bag::ConfigBag;
use aws_smithy_types::retry::ErrorKind;
use aws_smithy_types::timeout::TimeoutConfig;
use aws_types::region::Region;
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use crate::buckets::{Gate, Lane, Slowdown};
use crate::limits::{Limits, is_global};
use crate::lock;
use crate::metrics::{Labels, Metrics, Series};

const NAME: &str = "careen-pacer";
const HALF_INSTALLED: &str = "a Pacer must be both the client's http_client and one of its interceptors";
/// A request is signed before it waits, and AWS accepts a signature for five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(120);

/// Makes each request, retries included, wait for its turn, and slows all callers when AWS throttles one.
///
/// Make one for each AWS account, and give a clone to every client's configuration as both its `http_client` and an
/// `interceptor`. A client that has only one of the two fails every call.
///
/// A request waits for at most two minutes, or half of the client's attempt timeout. Then the attempt fails without
/// being sent, and the SDK retries it as it would a throttled one.
#[derive(Clone, Debug)]
pub struct Pacer(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    limits: Limits,
    http_client: SharedHttpClient,
    metrics: Metrics,
    lanes: Mutex<HashMap<(String, String), Lane>>,
    slowdown: Arc<Slowdown>,
    operations: Mutex<HashMap<Labels, Arc<Operation>>>,
}

#[derive(Debug)]
struct Operation {
    name: String,
    gate: Gate,
    series: Series,
}

impl Pacer {
    /// Sends through the SDK's default HTTPS client.
    pub fn new(limits: Limits) -> Self {
        let client = default_http_client_plugin_v2(BehaviorVersion::latest())
            .and_then(|plugin| plugin.runtime_components(&RuntimeComponentsBuilder::new(NAME)).http_client());
        Self::with_http_client(limits, client.expect("this crate turns on the SDK's default-https-client"))
    }

    /// Sends through the given client.
    pub fn with_http_client(limits: Limits, client: impl HttpClient + 'static) -> Self {
        Self(Arc::new(Shared {
            limits,
            http_client: SharedHttpClient::new(client),
            metrics: Metrics::new(),
            lanes: Mutex::default(),
            slowdown: Arc::default(),
            operations: Mutex::default(),
        }))
    }

    /// Adds the metrics, whose names begin with `aws_api_`.
    pub fn register_metrics(&self, registry: &mut Registry) {
        self.0.metrics.register(registry);
    }

    fn operation(&self, config: &ConfigBag) -> Result<Arc<Operation>, BoxError> {
        let call = config.load::<Metadata>().ok_or("the SDK did not name the operation")?;
        let (service, name) = (call.service(), call.name());
        let region = config.load::<Region>().filter(|_| !is_global(service)).map_or("global", AsRef::as_ref);
        let labels = [("service", service.into()), ("operation", name.into()), ("region", region.into())];
        let first_use = |labels: &Labels| {
            let limits = self.0.limits.of(service, name);
            let gate = lock(&self.0.lanes)
                .entry((service.into(), region.into()))
                .or_default()
                .gate(limits, self.0.slowdown.clone());
            Arc::new(Operation { name: format!("{service} {name}"), gate, series: self.0.metrics.series(labels) })
        };
        Ok(lock(&self.0.operations).entry(labels).or_insert_with_key(first_use).clone())
    }
}

impl Intercept for Pacer {
    fn name(&self) -> &'static str {
        NAME
    }

    fn modify_before_signing(
        &self,
        context: &mut BeforeTransmitInterceptorContextMut<'_>,
        components: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        let http_client = components.http_client().and_then(|client| client.connector_metadata());
        if http_client.is_none_or(|client| client.name() != NAME) {
            return Err(HALF_INSTALLED.into());
        }
        let operation = self.operation(config)?;
        if !operation.gate.is_open() {
            allow_idle_upload(config);
        }
        let timeout = config.load::<TimeoutConfig>().and_then(TimeoutConfig::operation_attempt_timeout);
        let longest_wait = timeout.map_or(LONGEST_WAIT, |timeout| LONGEST_WAIT.min(timeout / 2));
        context.request_mut().add_extension(Ticket { operation, longest_wait });
        Ok(())
    }

    fn read_after_deserialization(
        &self,
        context: &AfterDeserializationInterceptorContextRef<'_>,
        components: &RuntimeComponents,
        config: &mut ConfigBag,
    ) -> Result<(), BoxError> {
        // The client's own classifiers know how its service spells a throttle.
        let is_throttle = matches!(
            run_classifiers_on_ctx(components.retry_classifiers(), context.inner()),
            RetryAction::RetryIndicated(RetryReason::RetryableError { kind: ErrorKind::ThrottlingError, .. })
        );
        // S3's reply to a HEAD request has no body to say SlowDown in.
        let is_s3 = config.load::<Metadata>().is_some_and(|call| call.service() == "S3");
        if is_throttle || (is_s3 && context.response().status().as_u16() == 503) {
            let operation = self.operation(config)?;
            operation.series.throttles.inc();
            operation.gate.slow_down();
        }
        Ok(())
    }
}

/// The SDK takes a body that nobody reads for some seconds for a stalled upload, which one in a queue is not.
fn allow_idle_upload(config: &mut ConfigBag) {
    if let Some(protection) = config.load::<StalledStreamProtectionConfig>() {
        let downloads_only = StalledStreamProtectionConfig::enabled()
            .upload_enabled(false)
            .download_enabled(protection.download_enabled())
            .grace_period(protection.grace_period());
        config.interceptor_state().store_put(downloads_only.build());
    }
}

impl HttpClient for Pacer {
    fn http_connector(&self, settings: &HttpConnectorSettings, components: &RuntimeComponents) -> SharedHttpConnector {
        SharedHttpConnector::new(Paced(self.0.http_client.http_connector(settings, components)))
    }

    fn validate_base_client_config(
        &self,
        components: &RuntimeComponentsBuilder,
        config: &ConfigBag,
    ) -> Result<(), BoxError> {
        self.0.http_client.validate_base_client_config(components, config)
    }

    fn validate_final_config(&self, components: &RuntimeComponents, config: &ConfigBag) -> Result<(), BoxError> {
        self.0.http_client.validate_final_config(components, config)
    }

    fn connector_metadata(&self) -> Option<ConnectorMetadata> {
        Some(ConnectorMetadata::new(NAME, None))
    }
}

#[derive(Clone)]
struct Ticket {
    operation: Arc<Operation>,
    longest_wait: Duration,
}

impl Ticket {
    async fn wait(&self) -> Result<(), ConnectorError> {
        let Operation { name, gate, series } = &*self.operation;
        let (_waiting, start) = (series.count_waiting(), Instant::now());
        let turn = tokio::time::timeout(self.longest_wait, gate.pass()).await;
        series.waits.observe(start.elapsed().as_secs_f64());
        if turn.is_err() {
            series.wait_timeouts.inc();
            let message = format!("this program's own rate limit gave {name} no turn within {:?}", self.longest_wait);
            return Err(ConnectorError::other(message.into(), Some(ErrorKind::ThrottlingError)));
        }
        series.calls.inc();
        Ok(())
    }
}

#[derive(Debug)]
struct Paced(SharedHttpConnector);

impl HttpConnector for Paced {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let connector = self.0.clone();
        HttpConnectorFuture::new(async move {
            let ticket = request.extension::<Ticket>().cloned();
            let ticket = ticket.ok_or_else(|| ConnectorError::user(HALF_INSTALLED.into()))?;
            ticket.wait().await?;
            // A query may hold a signature.
            let target = format!("{} {}", request.method(), request.uri().split('?').next().unwrap_or_default());
            let response = connector.call(request).await;
            let status = response.as_ref().map_or("no answer".into(), |it| it.status().to_string());
            tracing::debug!("{} ({target}): {status}", ticket.operation.name);
            response
        })
    }
}
