//! The key that protects a cluster's CAs while they wait in a Secret for a joining control plane.

use std::str::FromStr;

use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use derive_more::{Debug, Display};

use crate::{Error, random};

#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("{}", hex::encode(_0))]
pub struct CertificateKey(#[debug(skip)] [u8; 32]);

impl CertificateKey {
    pub fn generate() -> Result<Self, Error> {
        random().map(Self)
    }

    /// AES-256-GCM: a random nonce, the ciphertext, then the tag.
    pub fn encrypt(&self, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let nonce = random::<NONCE_LEN>()?;
        let mut sealed = plain.to_vec();
        self.cipher()?
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut sealed)
            .map_err(|_| Error::Crypto("encrypt"))?;
        Ok([&nonce[..], &sealed].concat())
    }

    pub fn decrypt(&self, encrypted: &[u8]) -> Result<Vec<u8>, Error> {
        let (nonce, sealed) = encrypted.split_first_chunk::<NONCE_LEN>().ok_or(Error::WrongCertificateKey)?;
        let mut buffer = sealed.to_vec();
        let plain = self.cipher()?.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), &mut buffer);
        plain.map(|plain| plain.to_vec()).map_err(|_| Error::WrongCertificateKey)
    }

    fn cipher(&self) -> Result<LessSafeKey, Error> {
        UnboundKey::new(&AES_256_GCM, &self.0).map(LessSafeKey::new).map_err(|_| Error::Crypto("set up AES"))
    }
}

impl FromStr for CertificateKey {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let mut bytes = [0; 32];
        hex::decode_to_slice(text, &mut bytes).map_err(|_| Error::MalformedCertificateKey)?;
        Ok(Self(bytes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_decrypts() {
        let key = CertificateKey::generate().unwrap();
        let encrypted = key.encrypt(b"secret").unwrap();
        assert_eq!(encrypted.len(), 12 + 6 + 16);
        let same: CertificateKey = key.to_string().parse().unwrap();
        assert_eq!(same.decrypt(&encrypted).unwrap(), b"secret");
        assert_eq!(CertificateKey::generate().unwrap().decrypt(&encrypted), Err(Error::WrongCertificateKey));
        assert_eq!(key.decrypt(b"short"), Err(Error::WrongCertificateKey));
    }

    #[test]
    fn a_key_of_another_length_is_refused() {
        assert_eq!("abcd".parse::<CertificateKey>(), Err(Error::MalformedCertificateKey));
    }
}
