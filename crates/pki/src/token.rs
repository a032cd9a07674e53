//! Bootstrap tokens, and the signatures on `cluster-info` that they make.

use std::str::FromStr;

use aws_lc_rs::constant_time::verify_slices_are_equal;
use aws_lc_rs::hmac;
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use derive_more::{Debug, Display};

use crate::{Error, random};

const ALPHABET: &[u8; 36] = b"0123456789abcdefghijklmnopqrstuvwxyz";
const ID_LENGTH: usize = 6;
const SECRET_LENGTH: usize = 16;

#[derive(Clone, Debug, Display, PartialEq, Eq)]
#[display("{id}.{secret}")]
pub struct BootstrapToken {
    id: String,
    #[debug(skip)]
    secret: String,
}

impl BootstrapToken {
    pub fn generate() -> Result<Self, Error> {
        Ok(Self { id: random_text(ID_LENGTH)?, secret: random_text(SECRET_LENGTH)? })
    }

    /// The ID in a text that is a whole token, or only its ID.
    pub fn id_in(text: &str) -> Result<&str, Error> {
        if fits(text, ID_LENGTH) { Ok(text) } else { text.parse::<Self>().map(|_| &text[..ID_LENGTH]) }
    }

    /// The public half.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn secret(&self) -> &str {
        &self.secret
    }

    /// The detached JWS of `content`. Verifiers compare the text, so the header's bytes are fixed.
    pub fn sign(&self, content: &str) -> String {
        let header = URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"HS256","kid":"{}"}}"#, self.id));
        let message = format!("{header}.{}", URL_SAFE_NO_PAD.encode(content));
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, self.secret.as_bytes()), message.as_bytes());
        format!("{header}..{}", URL_SAFE_NO_PAD.encode(tag))
    }

    pub fn has_signed(&self, content: &str, signature: &str) -> bool {
        verify_slices_are_equal(self.sign(content).as_bytes(), signature.as_bytes()).is_ok()
    }
}

fn fits(part: &str, length: usize) -> bool {
    part.len() == length && part.bytes().all(|byte| ALPHABET.contains(&byte))
}

fn random_text(length: usize) -> Result<String, Error> {
    let mut text = String::new();
    while text.len() < length {
        // Drawing again when out of range keeps every character equally likely.
        let [byte] = random()?;
        text.extend(ALPHABET.get(usize::from(byte % 64)).copied().map(char::from));
    }
    Ok(text)
}

impl FromStr for BootstrapToken {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        match text.split_once('.') {
            Some((id, secret)) if fits(id, ID_LENGTH) && fits(secret, SECRET_LENGTH) => {
                Ok(Self { id: id.to_owned(), secret: secret.to_owned() })
            }
            _ => Err(Error::MalformedToken),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_generated_token_parses_back() {
        let token = BootstrapToken::generate().unwrap();
        assert_eq!(token.to_string().parse(), Ok(token.clone()));
        assert_ne!(BootstrapToken::generate().unwrap(), token);
        assert!(!format!("{token:?}").contains(token.secret()));
    }

    #[test]
    fn other_forms_are_refused() {
        for text in ["", "abcdef", "abcdef.0123", "ABCDEF.0123456789abcdef", "abcdef.0123456789abcdef\n"] {
            assert_eq!(text.parse::<BootstrapToken>(), Err(Error::MalformedToken), "{text:?}");
        }
    }

    #[test]
    fn the_signature_is_a_detached_jws_keyed_by_the_secret_half() {
        let token: BootstrapToken = "abcdef.0123456789abcdef".parse().unwrap();
        let signature = "eyJhbGciOiJIUzI1NiIsImtpZCI6ImFiY2RlZiJ9..3ZR7IfHD4V0NLYjj9trDyCFIZSwMzkyMpnxx9vCiSPI";
        assert_eq!(token.sign("kind: Config\n"), signature);
        assert!(token.has_signed("kind: Config\n", signature));
        assert!(!token.has_signed("kind: Other\n", signature));
    }
}
