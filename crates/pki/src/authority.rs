//! Issuing certificates, laid out as Go's `crypto/x509` lays out kubeadm's.
//!
//! The structure is written field by field, because the builders on offer keep a name as a map: they
//! cannot give a subject two groups, nor repeat every issuer's name exactly.

use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use jiff::Timestamp;
use x509_parser::asn1_rs::Oid;
use x509_parser::prelude::{FromDer, X509Certificate};
use yasna::models::{ObjectIdentifier, TaggedDerValue};
use yasna::tags::{TAG_GENERALIZEDTIME, TAG_PRINTABLESTRING, TAG_UTCTIME};
use yasna::{DERWriter, DERWriterSeq, Tag, construct_der};

use crate::certificate::malformed;
use crate::{AltName, Certificate, Error, PrivateKey, PublicKey, Validity, encode_pem, random};

const COMMON_NAME: &[u64] = &[2, 5, 4, 3];
const ORGANIZATION: &[u64] = &[2, 5, 4, 10];
const SUBJECT_KEY_IDENTIFIER: &[u64] = &[2, 5, 29, 14];
const KEY_USAGE: &[u64] = &[2, 5, 29, 15];
const SUBJECT_ALT_NAME: &[u64] = &[2, 5, 29, 17];
const BASIC_CONSTRAINTS: &[u64] = &[2, 5, 29, 19];
const AUTHORITY_KEY_IDENTIFIER: &[u64] = &[2, 5, 29, 35];
const EXTENDED_KEY_USAGE: &[u64] = &[2, 5, 29, 37];
const EXTENSION_REQUEST: &[u64] = &[1, 2, 840, 113549, 1, 9, 14];
const SERVER_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 1];
const CLIENT_AUTH: &[u64] = &[1, 3, 6, 1, 5, 5, 7, 3, 2];

const DIGITAL_SIGNATURE: u8 = 0x80;
const KEY_ENCIPHERMENT: u8 = 0x20;
const CERTIFICATE_SIGNING: u8 = 0x04;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Usage {
    Server,
    Client,
    /// Both, as between etcd members.
    Peer,
}

/// Whom a certificate names, and what it may be used for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Profile {
    pub common_name: String,
    /// Kubernetes reads these as the user's groups.
    pub organizations: Vec<String>,
    pub alt_names: Vec<AltName>,
    pub usage: Usage,
}

impl Profile {
    pub fn client(user: &str, groups: &[&str]) -> Self {
        let organizations = groups.iter().map(|&group| group.to_owned()).collect();
        Self { common_name: user.to_owned(), organizations, alt_names: Vec::new(), usage: Usage::Client }
    }

    /// A PEM request that another party certify `key` under these names. The signer chooses the usage.
    pub fn signing_request(&self, key: &PrivateKey) -> Result<String, Error> {
        let names = (!self.alt_names.is_empty()).then(|| alt_names(&self.alt_names)).transpose()?;
        let request_names = |fields: &mut DERWriterSeq<'_>, names: &[u8]| {
            write_oid(fields, EXTENSION_REQUEST);
            fields.next().write_set_of(|set| set.next().write_sequence(|list| list.next().write_der(names)));
        };
        let body = sequence(|fields| {
            fields.next().write_u8(0);
            fields.next().write_der(&name(&self.common_name, &self.organizations));
            fields.next().write_der(key.public_key_info());
            fields.next().write_tagged_implicit(Tag::context(0), |writer| {
                writer.write_set_of(|attributes| {
                    if let Some(names) = &names {
                        attributes.next().write_sequence(|fields| request_names(fields, names));
                    }
                });
            });
        });
        Ok(encode_pem("CERTIFICATE REQUEST", &signed(&body, key)?))
    }
}

/// A certificate authority whose key is at hand.
#[derive(Clone)]
pub struct Authority {
    certificate: Certificate,
    key: PrivateKey,
}

impl Authority {
    pub fn new(certificate: Certificate, key: PrivateKey) -> Result<Self, Error> {
        if !certificate.is_authority {
            return Err(Error::NotAnAuthority);
        }
        if !certificate.belongs_to(&key) {
            return Err(Error::KeyMismatch);
        }
        Ok(Self { certificate, key })
    }

    pub fn self_signed(common_name: &str, key: PrivateKey, validity: Validity) -> Result<Self, Error> {
        let name = name(common_name, &[]);
        let key_hash = digest(&SHA256, key.bare_public_key());
        let extensions = [
            key_usage(DIGITAL_SIGNATURE | KEY_ENCIPHERMENT | CERTIFICATE_SIGNING),
            critical(BASIC_CONSTRAINTS, |writer| writer.write_sequence(|fields| fields.next().write_bool(true))),
            optional(SUBJECT_KEY_IDENTIFIER, |writer| writer.write_bytes(&key_hash.as_ref()[..20])),
            alt_names(&[AltName::Dns(common_name.to_owned())])?,
        ];
        let draft =
            Draft { issuer: &name, subject: &name, key: key.public_key_info(), validity, extensions: &extensions };
        Ok(Self { certificate: draft.sign(&key)?, key })
    }

    pub fn certificate(&self) -> &Certificate {
        &self.certificate
    }

    pub fn issue(&self, profile: &Profile, key: &PrivateKey, validity: Validity) -> Result<Certificate, Error> {
        self.issue_for(profile, key.public_key_info(), validity)
    }

    /// As [`Self::issue`], for a key that is someone else's.
    pub fn certify(&self, profile: &Profile, key: &PublicKey, validity: Validity) -> Result<Certificate, Error> {
        self.issue_for(profile, &key.0, validity)
    }

    fn issue_for(&self, profile: &Profile, key: &[u8], validity: Validity) -> Result<Certificate, Error> {
        let purposes: &[_] = match profile.usage {
            Usage::Server => &[SERVER_AUTH],
            Usage::Client => &[CLIENT_AUTH],
            Usage::Peer => &[SERVER_AUTH, CLIENT_AUTH],
        };
        let mut extensions = vec![
            key_usage(DIGITAL_SIGNATURE | KEY_ENCIPHERMENT),
            optional(EXTENDED_KEY_USAGE, |writer| {
                writer.write_sequence(|list| purposes.iter().for_each(|purpose| write_oid(list, purpose)));
            }),
            critical(BASIC_CONSTRAINTS, |writer| writer.write_sequence(|_| ())),
        ];
        extensions.extend(self.key_identifier());
        if !profile.alt_names.is_empty() {
            extensions.push(alt_names(&profile.alt_names)?);
        }
        let subject = name(&profile.common_name, &profile.organizations);
        Draft { issuer: &self.certificate.subject, subject: &subject, key, validity, extensions: &extensions }
            .sign(&self.key)
    }

    /// Certifies `key` under the subject, names and usages of `old`, byte for byte. `old` may have expired.
    pub fn renew(&self, old: &Certificate, key: &PrivateKey, validity: Validity) -> Result<Certificate, Error> {
        let (_, parsed) = X509Certificate::from_der(old.der()).map_err(malformed)?;
        let kept = |oid: &[u64]| {
            // By its bytes: decoding would take a malformed identifier for a sound one.
            let wanted = Oid::from(oid).ok()?;
            let found = parsed.extensions().iter().find(|found| found.oid == wanted)?;
            let value = |writer: DERWriter<'_>| writer.write_der(found.value);
            Some(if found.critical { critical(oid, value) } else { optional(oid, value) })
        };
        let usages = [KEY_USAGE, EXTENDED_KEY_USAGE, BASIC_CONSTRAINTS].into_iter().filter_map(kept);
        let own_identifier = kept(SUBJECT_KEY_IDENTIFIER).filter(|_| old.belongs_to(key));
        let extensions: Vec<_> =
            usages.chain(own_identifier).chain(self.key_identifier()).chain(kept(SUBJECT_ALT_NAME)).collect();
        Draft {
            issuer: &self.certificate.subject,
            subject: &old.subject,
            key: key.public_key_info(),
            validity,
            extensions: &extensions,
        }
        .sign(&self.key)
    }

    fn key_identifier(&self) -> Option<Vec<u8>> {
        let identifier = self.certificate.key_identifier.as_ref()?;
        Some(optional(AUTHORITY_KEY_IDENTIFIER, |writer| {
            writer.write_sequence(|fields| write_tagged(fields, Tag::context(0), identifier));
        }))
    }
}

/// A certificate before it is signed. Names, the key and extensions are DER.
struct Draft<'a> {
    issuer: &'a [u8],
    subject: &'a [u8],
    key: &'a [u8],
    validity: Validity,
    extensions: &'a [Vec<u8>],
}

impl Draft<'_> {
    fn sign(&self, signer: &PrivateKey) -> Result<Certificate, Error> {
        const VERSION_3: u8 = 2;
        let serial = (u64::from_be_bytes(random()?) >> 1).max(1);
        let body = sequence(|fields| {
            fields.next().write_tagged(Tag::context(0), |writer| writer.write_u8(VERSION_3));
            fields.next().write_u64(serial);
            signer.write_signature_algorithm(fields.next());
            fields.next().write_der(self.issuer);
            fields.next().write_sequence(|bounds| {
                write_time(bounds, self.validity.not_before);
                write_time(bounds, self.validity.not_after);
            });
            fields.next().write_der(self.subject);
            fields.next().write_der(self.key);
            fields.next().write_tagged(Tag::context(3), |writer| {
                writer.write_sequence(|list| self.extensions.iter().for_each(|der| list.next().write_der(der)));
            });
        });
        Certificate::from_der(&signed(&body, signer)?)
    }
}

fn signed(body: &[u8], signer: &PrivateKey) -> Result<Vec<u8>, Error> {
    let signature = signer.sign(body)?;
    Ok(sequence(|fields| {
        fields.next().write_der(body);
        signer.write_signature_algorithm(fields.next());
        fields.next().write_bitvec_bytes(&signature, signature.len() * 8);
    }))
}

fn name(common_name: &str, organizations: &[String]) -> Vec<u8> {
    let attribute = |writer: DERWriter<'_>, oid: &[u64], value: &str| {
        writer.write_sequence(|fields| {
            write_oid(fields, oid);
            if value.bytes().all(|byte| byte.is_ascii_alphanumeric() || b" '()+,-./:=?".contains(&byte)) {
                write_tagged(fields, TAG_PRINTABLESTRING, value.as_bytes());
            } else {
                fields.next().write_utf8_string(value);
            }
        });
    };
    sequence(|parts| {
        if !organizations.is_empty() {
            let groups = organizations.iter();
            parts.next().write_set_of(|set| groups.for_each(|group| attribute(set.next(), ORGANIZATION, group)));
        }
        parts.next().write_set_of(|set| attribute(set.next(), COMMON_NAME, common_name));
    })
}

fn key_usage(bits: u8) -> Vec<u8> {
    critical(KEY_USAGE, |writer| writer.write_bitvec_bytes(&[bits], 8 - bits.trailing_zeros() as usize))
}

fn alt_names(names: &[AltName]) -> Result<Vec<u8>, Error> {
    let (dns_tag, ip_tag) = (Tag::context(2), Tag::context(7));
    let mut entries = Vec::new();
    for name in names {
        entries.push(match name {
            AltName::Dns(name) if !name.is_ascii() => return Err(Error::NonAsciiName(name.clone())),
            AltName::Dns(name) => (dns_tag, name.as_bytes().to_vec()),
            AltName::Ip(IpAddr::V4(address)) => (ip_tag, address.octets().to_vec()),
            AltName::Ip(IpAddr::V6(address)) => (ip_tag, address.octets().to_vec()),
        });
    }
    entries.sort_by_key(|(tag, _)| *tag);
    Ok(optional(SUBJECT_ALT_NAME, |writer| {
        writer.write_sequence(|list| entries.iter().for_each(|(tag, bytes)| write_tagged(list, *tag, bytes)));
    }))
}

fn critical(oid: &[u64], value: impl FnOnce(DERWriter<'_>)) -> Vec<u8> {
    sequence(|fields| {
        write_oid(fields, oid);
        fields.next().write_bool(true);
        fields.next().write_bytes(&construct_der(value));
    })
}

fn optional(oid: &[u64], value: impl FnOnce(DERWriter<'_>)) -> Vec<u8> {
    sequence(|fields| {
        write_oid(fields, oid);
        fields.next().write_bytes(&construct_der(value));
    })
}

/// RFC 5280 wants two-digit years until 2049, and four-digit ones after.
fn write_time(fields: &mut DERWriterSeq<'_>, time: Timestamp) {
    let text = time.strftime("%Y%m%d%H%M%SZ").to_string();
    if text.as_str() < "2050" {
        write_tagged(fields, TAG_UTCTIME, &text.as_bytes()[2..]);
    } else {
        write_tagged(fields, TAG_GENERALIZEDTIME, text.as_bytes());
    }
}

fn sequence(fields: impl FnOnce(&mut DERWriterSeq<'_>)) -> Vec<u8> {
    construct_der(|writer| writer.write_sequence(fields))
}

fn write_oid(fields: &mut DERWriterSeq<'_>, oid: &[u64]) {
    fields.next().write_oid(&ObjectIdentifier::from_slice(oid));
}

fn write_tagged(fields: &mut DERWriterSeq<'_>, tag: Tag, bytes: &[u8]) {
    fields.next().write_tagged_der(&TaggedDerValue::from_tag_and_bytes(tag, bytes.to_vec()));
}
