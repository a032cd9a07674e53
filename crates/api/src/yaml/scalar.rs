//! What an unquoted scalar means to Go's YAML.

use serde_json::{Number, Value};

/// `None` if the text is just a string.
pub(super) fn resolve(text: &str) -> Option<Value> {
    match text {
        "" | "~" | "null" | "Null" | "NULL" => Some(Value::Null),
        "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Some(true.into()),
        "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Some(false.into()),
        _ if text.starts_with('.') && has_underscores_only_between_digits(text) => {
            float(&text.replace('_', "")).map(Value::Number)
        }
        _ if text.starts_with(|c: char| c.is_ascii_digit() || c == '+' || c == '-') => {
            let digits = text.replace('_', "");
            integer(&digits).or_else(|| float(&digits)).map(Value::Number)
        }
        _ => None,
    }
}

fn has_underscores_only_between_digits(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_').all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit))
}

fn integer(text: &str) -> Option<Number> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    let magnitude = i128::from(u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'))?);
    Number::from_i128(if text.starts_with('-') { -magnitude } else { magnitude })
}

fn float(text: &str) -> Option<Number> {
    let number: f64 = text.parse().ok()?;
    // Go passes through JSON, where 1.0 and 1e3 become integers.
    if number.fract() == 0.0 && number.abs() < 1e15 { Some((number as i64).into()) } else { Number::from_f64(number) }
}

/// Whether some YAML reader would take the unquoted text for something other than this string.
pub(super) fn is_ambiguous(text: &str) -> bool {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let starts_with_digit = unsigned.starts_with(|c: char| c.is_ascii_digit());
    let is_base_60 = starts_with_digit
        && unsigned.split_once(':').is_some_and(|(first, rest)| {
            first.chars().all(|c| c.is_ascii_digit() || c == '_')
                && rest.chars().all(|c| c.is_ascii_digit() || ":._".contains(c))
        });
    let is_date = text.split_at_checked(4).is_some_and(|(year, rest)| {
        year.chars().all(|c| c.is_ascii_digit()) && rest.starts_with('-') && rest.matches('-').count() >= 2
    });
    let is_special = [".inf", ".nan", "<<", "="].iter().any(|special| unsigned.eq_ignore_ascii_case(special));
    let is_signed_binary = text.starts_with("0b-") || text.starts_with("0b+");
    resolve(text).is_some() || is_signed_binary || is_base_60 || is_date || is_special
}
