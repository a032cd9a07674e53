//! One repository of a registry, by the OCI distribution protocol: its logins, manifests and blobs.

use careen_core::{Context, Failure};
use reqwest::header::{ACCEPT, CONTENT_TYPE, WWW_AUTHENTICATE};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::Deserialize;

use super::downloads::{Downloads, Transfer};
use super::error::Outcome;
use super::http::{self, Document, LARGEST_DOCUMENT};
use super::remote::{AddressPolicy, Login, authorized};
use crate::oci::{self, Descriptor};
use crate::progress::Progress;

/// For one request. A token can expire before it is used, while the request is slow or tried again.
const MOST_TOKENS: usize = 4;

pub(super) const MANIFEST_TYPES: [&str; 4] = [
    oci::INDEX_TYPE,
    oci::MANIFEST_TYPE,
    "application/vnd.docker.distribution.manifest.list.v2+json",
    "application/vnd.docker.distribution.manifest.v2+json",
];

pub(super) struct Repository<'a> {
    pub client: &'a Client,
    pub url: String,
    /// Used only once the registry asks for it.
    pub login: Option<&'a Login>,
    pub addresses: AddressPolicy,
    /// What requests carry.
    pub authorization: Option<Login>,
}

impl<'a> Repository<'a> {
    pub(super) fn new(client: &'a Client, url: String) -> Self {
        Self { client, url, login: None, addresses: AddressPolicy::default(), authorization: None }
    }

    /// reqwest drops the token when a redirect leads to another host.
    fn request(&self, path: &str) -> RequestBuilder {
        authorized(self.client.get(format!("{}/{path}", self.url)), self.authorization.as_ref())
    }

    pub(super) async fn get(&mut self, path: &str, limit: usize) -> Outcome<Document> {
        let mut tokens = 0;
        loop {
            let document = http::get(self.request(path).header(ACCEPT, MANIFEST_TYPES.join(", ")), limit).await?;
            if document.status != StatusCode::UNAUTHORIZED || !self.renew_authorization(&document, &mut tokens).await? {
                return Ok(document);
            }
        }
    }

    pub(super) async fn download(&mut self, blob: &Descriptor, to: &Downloads, progress: &mut Progress) -> Outcome<()> {
        let (sha256, path) = (blob.sha256()?, format!("blobs/{}", blob.digest));
        let (mut tokens, mut longest) = (0, 0);
        while let Transfer::Challenged(refusal) = to.fetch(self.request(&path), sha256, progress).await? {
            if to.length(sha256) > longest {
                (tokens, longest) = (0, to.length(sha256));
            }
            if !self.renew_authorization(&refusal, &mut tokens).await? {
                return refusal.successful().map(drop);
            }
        }
        Ok(())
    }

    /// Whether there is now a login or token that is worth trying.
    async fn renew_authorization(&mut self, refusal: &Document, tokens: &mut usize) -> Outcome<bool> {
        *tokens += 1;
        if *tokens > MOST_TOKENS {
            return Ok(false);
        }
        let authorization = Some(self.answer_challenge(refusal).await?);
        Ok(std::mem::replace(&mut self.authorization, authorization) != self.authorization)
    }

    async fn answer_challenge(&self, refusal: &Document) -> Outcome<Login> {
        #[derive(Deserialize)]
        struct Grant {
            token: Option<String>,
            access_token: Option<String>,
        }
        let challenges = refusal.headers.get_all(WWW_AUTHENTICATE);
        let service = challenges.iter().find_map(|challenge| token_url(challenge.to_str().ok()?));
        let url = match (service, self.login) {
            (None, Some(login)) | (_, Some(login @ Login { username: None, .. })) => return Ok(login.clone()),
            (Some(url), _) => url,
            (None, None) => return Err(Failure::new(format!("{} needs a login", refusal.url)).into()),
        };
        self.addresses.check(&url)?;
        let request = match self.login.and_then(Login::identity_token) {
            Some(token) => self.refresh_request(url, token),
            None => authorized(self.client.get(url), self.login),
        };
        let answer = http::get(request, LARGEST_DOCUMENT).await?.successful()?;
        let grant = serde_json::from_slice::<Grant>(&answer.body).ok();
        let token = grant.and_then(|grant| grant.token.or(grant.access_token));
        Ok(Login { username: None, password: token.with_context(|| format!("{} gave no token", answer.url))? })
    }

    /// OAuth 2's exchange, which takes the challenge's parameters as a form.
    fn refresh_request(&self, mut url: Url, token: &str) -> RequestBuilder {
        let fields = [("grant_type", "refresh_token"), ("client_id", "careen"), ("refresh_token", token)];
        url.query_pairs_mut().extend_pairs(fields);
        let form = url.query().unwrap_or_default().to_owned();
        url.set_query(None);
        self.client.post(url).header(CONTENT_TYPE, "application/x-www-form-urlencoded").body(form)
    }
}

/// Where `Bearer realm="...",service="...",scope="..."` says to ask for a token.
fn token_url(challenge: &str) -> Option<Url> {
    let (_, mut rest) = challenge.split_once(' ').filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))?;
    let (mut realm, mut query) = (None, Vec::new());
    while let Some((key, after)) = rest.split_once('=') {
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"')?,
            None => after.split_once(',').unwrap_or((after, "")),
        };
        match key.trim_matches([',', ' ']) {
            "realm" => realm = Some(value),
            key @ ("service" | "scope") => query.push((key, value)),
            _ => {}
        }
    }
    Url::parse_with_params(realm?, query).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_may_have_commas_in_its_values_and_bare_values() {
        let url = token_url(r#"Bearer service=s, realm="https://auth.example/t",scope="repository:a:pull,push""#);
        assert_eq!(url.unwrap().as_str(), "https://auth.example/t?service=s&scope=repository%3Aa%3Apull%2Cpush");
        assert_eq!(token_url(r#"Basic realm="https://auth.example/t""#), None);
    }
}
