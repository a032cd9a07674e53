//! Credentials that are fetched early, once for all callers, and not again at once after a failure.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, future};
use aws_sdk_sts::config::retry::RetryConfig;
use aws_sdk_sts::error::{BoxError, ProvideErrorMetadata};
use aws_sdk_sts::operation::assume_role::builders::AssumeRoleFluentBuilder;

use crate::refreshed::{Fetched, Refreshed};

const FETCH_TIMEOUT: Duration = Duration::from_secs(30);
/// How often credentials with no expiry are read again, since a file may have changed.
const REREAD: Duration = Duration::from_secs(15 * 60);
/// Keeps credentials that this machine's clock calls expired on arrival from being fetched for every call.
const SHORTEST_LIFE: Duration = Duration::from_secs(2);
/// The SDK has a cache of its own, which asks again only when what it holds is about to expire.
const LEASE: Duration = Duration::from_secs(60);

/// A credentials provider that shields its source from the program's callers. Clones share one cache.
///
/// One fetch is in flight at a time. Halfway through the credentials' life, the next use starts a refresh in the
/// background, and the old ones serve until it succeeds or they expire. After a failure the source is left alone
/// for a second, and twice as long after each further one, up to about half a minute.
///
/// The credentials that it hands out claim to expire within a minute, so that the SDK comes back for newer ones.
#[derive(Clone)]
pub struct CredentialCache(Arc<Refreshed<Credentials, CredentialsError>>);

impl CredentialCache {
    /// Caches any provider, such as the SDK's default chain.
    pub fn new(source: impl ProvideCredentials + 'static) -> Self {
        let source = Arc::new(source);
        Self(Refreshed::new(move || fetch(source.clone())))
    }

    /// Gets credentials by sending this request. The SDK's retries are turned off for it, so a fetch is one call.
    pub fn assume_role(request: AssumeRoleFluentBuilder) -> Self {
        Self::new(Role(request))
    }
}

async fn fetch(source: Arc<impl ProvideCredentials>) -> Result<Fetched<Credentials>, CredentialsError> {
    let answer = tokio::time::timeout(FETCH_TIMEOUT, source.provide_credentials()).await;
    let value = answer.map_err(|_| CredentialsError::provider_timed_out(FETCH_TIMEOUT))??;
    let life = |expiry: SystemTime| expiry.duration_since(SystemTime::now()).unwrap_or_default().max(SHORTEST_LIFE);
    let (refresh_after, expires_after) =
        value.expiry().map(life).map_or((REREAD, Duration::MAX), |life| (life / 2, life));
    Ok(Fetched { value, refresh_after, expires_after })
}

impl ProvideCredentials for CredentialCache {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let mut credentials = self.0.get().await.map_err(|error| match *error {
                CredentialsError::CredentialsNotLoaded(_) => CredentialsError::not_loaded(error),
                _ => CredentialsError::provider_error(error),
            })?;
            if let Some(expiry) = credentials.expiry_mut() {
                *expiry = (*expiry).min(SystemTime::now() + LEASE);
            }
            Ok(credentials)
        })
    }
}

impl fmt::Debug for CredentialCache {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CredentialCache").finish_non_exhaustive()
    }
}

#[derive(Debug)]
struct Role(AssumeRoleFluentBuilder);

#[derive(Debug, thiserror::Error)]
#[error("could not assume the role {role}")]
struct NotAssumed {
    role: String,
    source: BoxError,
}

impl Role {
    async fn assume(&self) -> Result<Credentials, BoxError> {
        let once = aws_sdk_sts::Config::builder().retry_config(RetryConfig::disabled());
        let reply = self.0.clone().customize().config_override(once).send().await.map_err(|error| -> BoxError {
            match error.code() {
                Some(code) => format!("{code}: {}", error.message().unwrap_or("STS gave no reason")).into(),
                None => error.into(),
            }
        })?;
        let keys = reply.credentials.ok_or("STS's reply holds no credentials")?;
        let (token, expiry) = (Some(keys.session_token), Some(keys.expiration.try_into()?));
        Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, token, expiry, "AssumeRole"))
    }

    async fn credentials(&self) -> provider::Result {
        let role = self.0.get_role_arn().clone().unwrap_or_default();
        self.assume().await.map_err(|source| CredentialsError::provider_error(NotAssumed { role, source }))
    }
}

impl ProvideCredentials for Role {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.credentials())
    }
}
