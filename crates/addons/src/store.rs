//! Records and revisions, as gzipped JSON in Secrets.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use careen_components::sha256;
use careen_core::{Context, Failure, Result};
use careen_kube::metadata;
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use futures::future::try_join_all;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use serde::Serialize;
use serde_json::{Value, json};

use crate::MAX_BYTES;
use crate::api::{Answer, Api, unless, version_of};
use crate::object::{Address, Fields, Object};
use crate::record::{FORMAT, Record, Revision, SLOTS};

/// A namespace with no accounts of its own. Whoever may write a Secret can get a token for any account beside it.
pub(crate) const NAMESPACE: &str = "careen-addons";
const RECORD_LABEL: &str = "careen.dev/addon-record";
const KEY: &str = "json.gz";
/// A Secret holds 1 MiB.
const PART_SIZE: usize = 900 << 10;

/// A record, and the version of its Secret.
#[derive(Clone, Debug)]
pub(crate) struct Stored {
    pub record: Record,
    pub version: String,
}

fn secret(name: &str) -> Address {
    Address::core("Secret", Some(NAMESPACE), name)
}

pub(crate) fn record_address(addon: &str) -> Address {
    secret(addon)
}

/// An add-on's name has no dot, so these are nobody's record.
fn part_address(addon: &str, slot: usize, part: usize) -> Address {
    secret(&format!("{addon}.{slot}.{part}"))
}

pub(crate) fn part_addresses(addon: &str, parts: usize) -> Vec<Address> {
    (0..SLOTS).flat_map(|slot| (0..parts).map(move |part| part_address(addon, slot, part))).collect()
}

pub(crate) fn namespace_object(name: &str) -> (Address, Value) {
    let body = json!(Namespace { metadata: metadata(None, name), ..Namespace::default() });
    (Address::core("Namespace", None, name), body)
}

/// Leaves a namespace that exists as it is.
pub(crate) async fn create_namespace(api: &Api, name: &str) -> Answer<()> {
    let (address, body) = namespace_object(name);
    unless(409, api.apply(&address, &body, None).await).map(drop)
}

pub(crate) async fn load(api: &Api, addon: &str) -> Result<Option<Stored>> {
    api.get(&record_address(addon)).await?.as_ref().map(open).transpose()
}

/// Each record, or why it cannot be read.
pub(crate) async fn list(api: &Api) -> Answer<Vec<Result<Record>>> {
    let secrets = api.list(&secret("").collection(), RECORD_LABEL).await?;
    Ok(secrets["items"].items().iter().map(|secret| open(secret).map(|stored| stored.record)).collect())
}

fn open(secret: &Value) -> Result<Stored> {
    let name = secret["metadata"]["name"].text();
    let damaged = |cause: Failure| {
        cause.within(format!("the record of {name} is damaged")).hint(format!(
            "delete the Secret {NAMESPACE}/{name} and apply the add-on again; what it has dropped will not be pruned"
        ))
    };
    let json: Value = content_of(secret).and_then(|bytes| unpack(&bytes)).map_err(damaged)?;
    careen_core::files::refuse_newer(format!("the record of {name}"), json["format"].as_u64(), FORMAT.into())?;
    let record = serde_json::from_value(json).map_err(|error| damaged(error.into()))?;
    Ok(Stored { record, version: version_of(secret).into() })
}

/// Gives the new version, or `None` if the record is no longer at `version`.
pub(crate) async fn save(api: &Api, record: &Record, version: Option<&str>) -> Result<Option<String>> {
    let address = record_address(&record.name);
    let mut body = secret_object(&address, &pack(record)?);
    body["metadata"]["labels"][RECORD_LABEL] = record.name.as_str().into();
    // The API server takes its time to refuse a write into a namespace that is missing.
    if version.is_none() && matches!(api.try_get(&namespace_object(NAMESPACE).0).await, Ok(None)) {
        create_namespace(api, NAMESPACE)
            .await
            .with_context(|| format!("could not create the namespace {NAMESPACE}"))?;
    }
    let answer = api.apply(&address, &body, version).await;
    let saved = unless(409, answer).with_context(|| format!("could not write {}", address.id))?;
    Ok(saved.map(|saved| version_of(&saved).into()))
}

/// Of a revision's objects, wherever they were written.
pub(crate) fn digest_of(objects: &[Object]) -> String {
    sha256(objects.iter().map(|object| object.digest.as_str()).collect::<String>().as_bytes())
}

pub(crate) fn into_parts(objects: &[Object]) -> Result<Vec<Vec<u8>>> {
    Ok(pack(&objects)?.chunks(PART_SIZE).map(<[u8]>::to_vec).collect())
}

pub(crate) async fn save_parts(api: &Api, addon: &str, slot: usize, parts: &[Vec<u8>]) -> Result<()> {
    let writes = parts.iter().enumerate().map(|(index, part)| async move {
        let address = part_address(addon, slot, index);
        api.overwrite(&address, &secret_object(&address, part)).await
    });
    try_join_all(writes).await.map(drop)
}

/// `None` if the revision was interrupted before its objects were stored, or they have been lost since.
pub(crate) async fn load_objects(api: &Api, addon: &str, revision: &Revision) -> Result<Option<Vec<Object>>> {
    let mut packed = Vec::new();
    for part in 0..revision.parts {
        let secret = api.get(&part_address(addon, revision.slot, part)).await?;
        let Some(Ok(content)) = secret.as_ref().map(content_of) else { return Ok(None) };
        packed.extend(content);
    }
    Ok(unpack::<Vec<Object>>(&packed).ok().filter(|objects| digest_of(objects) == revision.digest))
}

/// The record goes last, so that an interrupted call can be repeated.
pub(crate) async fn forget(api: &Api, record: &Record) -> Result<()> {
    let parts = part_addresses(&record.name, record.most_parts);
    let failed = || format!("could not delete the record of {}", record.name);
    try_join_all(parts.iter().map(|part| api.delete(part, None))).await.with_context(failed)?;
    api.delete(&record_address(&record.name), None).await.with_context(failed)
}

fn secret_object(address: &Address, content: &[u8]) -> Value {
    json!(Secret {
        metadata: metadata(Some(NAMESPACE), &address.id.name),
        type_: Some("careen.dev/addon".into()),
        data: Some([(KEY.into(), ByteString(content.into()))].into()),
        ..Secret::default()
    })
}

fn content_of(secret: &Value) -> Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(secret["data"][KEY].text())?)
}

fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::new(3));
    packer.write_all(&serde_json::to_vec(value)?)?;
    Ok(packer.finish()?)
}

fn unpack<T: serde::de::DeserializeOwned>(packed: &[u8]) -> Result<T> {
    let mut json = Vec::new();
    GzDecoder::new(packed).take(2 * MAX_BYTES as u64).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}
