//! Reading and checking certificates.

use std::net::IpAddr;
use std::time::Duration;

use derive_more::Display;
use jiff::{SignedDuration, Timestamp};
use x509_parser::prelude::{FromDer, GeneralName, ParsedExtension, X509Certificate};

use crate::public_key::pin_of;
use crate::{Error, PrivateKey, encode_pem};

/// How far a new certificate is backdated, for peers whose clock is behind.
const BACKDATING: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Debug, Display, PartialEq, Eq, Hash)]
pub enum AltName {
    Dns(String),
    Ip(IpAddr),
}

impl From<&str> for AltName {
    fn from(name: &str) -> Self {
        name.parse().map_or_else(|_| Self::Dns(name.to_owned()), Self::Ip)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Validity {
    pub not_before: Timestamp,
    pub not_after: Timestamp,
}

impl Validity {
    /// From five minutes before `now` until `period` after it.
    pub fn starting(now: Timestamp, period: Duration) -> Result<Self, Error> {
        let bounds = now.checked_sub(BACKDATING).and_then(|start| Ok((start, now.checked_add(period)?)));
        let (not_before, not_after) = bounds.map_err(|_| Error::ValidityTooLong)?;
        Ok(Self { not_before, not_after })
    }

    pub fn contains(&self, time: Timestamp) -> bool {
        (self.not_before..=self.not_after).contains(&time)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Certificate {
    der: Vec<u8>,
    public_key_info: Vec<u8>,
    /// The DER name, which the certificates that this one issues must repeat byte for byte.
    pub(crate) subject: Vec<u8>,
    pub(crate) key_identifier: Option<Vec<u8>>,
    pub common_name: String,
    pub organizations: Vec<String>,
    pub alt_names: Vec<AltName>,
    pub validity: Validity,
    pub is_authority: bool,
}

impl Certificate {
    /// Reads the first certificate in `pem`.
    pub fn from_pem(pem: &str) -> Result<Self, Error> {
        Self::bundle_from_pem(pem)?.into_iter().next().ok_or(Error::NoPem("certificate"))
    }

    /// Reads every certificate in `pem`. There is at least one.
    pub fn bundle_from_pem(pem: &str) -> Result<Vec<Self>, Error> {
        let mut blocks = pem::parse_many(pem).unwrap_or_default();
        blocks.retain(|block| block.tag() == "CERTIFICATE");
        if blocks.is_empty() {
            return Err(Error::NoPem("certificate"));
        }
        blocks.iter().map(|block| Self::from_der(block.contents())).collect()
    }

    pub fn from_der(der: &[u8]) -> Result<Self, Error> {
        let (_, parsed) = X509Certificate::from_der(der).map_err(malformed)?;
        // Go refuses an extension that comes twice, and a renewal would keep only the first.
        parsed.extensions_map().map_err(malformed)?;
        let (mut alt_names, mut key_identifier) = (Vec::new(), None);
        for extension in parsed.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::SubjectAlternativeName(names) => {
                    alt_names.extend(names.general_names.iter().filter_map(alt_name));
                }
                ParsedExtension::SubjectKeyIdentifier(identifier) => key_identifier = Some(identifier.0.to_vec()),
                _ => {}
            }
        }
        let (subject, validity) = (parsed.subject(), parsed.validity());
        // A certificate that never expires ends later than a `Timestamp` can.
        let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
        Ok(Self {
            der: der.to_vec(),
            public_key_info: parsed.public_key().raw.to_vec(),
            subject: subject.as_raw().to_vec(),
            key_identifier,
            common_name: subject.iter_common_name().find_map(|name| name.as_str().ok()).unwrap_or_default().to_owned(),
            organizations: subject.iter_organization().filter_map(|name| name.as_str().ok()).map(Into::into).collect(),
            alt_names,
            validity: Validity {
                not_before: time(validity.not_before.timestamp()),
                not_after: time(validity.not_after.timestamp()),
            },
            is_authority: parsed.is_ca(),
        })
    }

    pub fn der(&self) -> &[u8] {
        &self.der
    }

    pub fn pem(&self) -> String {
        encode_pem("CERTIFICATE", &self.der)
    }

    /// The hash of the public key, as `--discovery-token-ca-cert-hash` takes it.
    pub fn pin(&self) -> String {
        pin_of(&self.public_key_info)
    }

    pub fn belongs_to(&self, key: &PrivateKey) -> bool {
        self.public_key_info == key.public_key_info()
    }

    /// A wildcard stands for one whole label.
    pub fn is_valid_for(&self, name: &AltName) -> bool {
        self.alt_names.iter().any(|own| match (own, name) {
            (AltName::Dns(own), AltName::Dns(name)) => {
                let parents = own.strip_prefix("*.").zip(name.split_once('.'));
                own.eq_ignore_ascii_case(name) || parents.is_some_and(|(own, (_, name))| own.eq_ignore_ascii_case(name))
            }
            _ => own == name,
        })
    }

    pub fn is_signed_by(&self, issuer: &Self) -> bool {
        let (Ok((_, own)), Ok((_, issuer))) =
            (X509Certificate::from_der(&self.der), X509Certificate::from_der(&issuer.der))
        else {
            return false;
        };
        own.issuer().as_raw() == issuer.subject().as_raw() && own.verify_signature(Some(issuer.public_key())).is_ok()
    }
}

/// The pin of the first certificate in `pem`: `sha256:` and 64 hexadecimal digits.
pub fn ca_cert_hash(pem: &str) -> Result<String, Error> {
    Ok(Certificate::from_pem(pem)?.pin())
}

pub(crate) fn alt_name(name: &GeneralName<'_>) -> Option<AltName> {
    match *name {
        GeneralName::DNSName(name) => Some(AltName::Dns(name.to_owned())),
        GeneralName::IPAddress(bytes) => {
            let v4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
            v4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok().map(AltName::Ip)
        }
        _ => None,
    }
}

pub(crate) fn malformed(error: impl ToString) -> Error {
    Error::MalformedCertificate(error.to_string())
}
