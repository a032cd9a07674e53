//! Durations as Go writes them: `1h30m0s`, `500ms`.

use std::borrow::Cow;
use std::fmt;
use std::str::FromStr;

use derive_more::Into;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_with::SerializeDisplay;

const SECOND: u128 = 1_000_000_000;
const MINUTE: u128 = 60 * SECOND;
const HOUR: u128 = 60 * MINUTE;

/// A Go duration that is not negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Into, SerializeDisplay, Deserialize)]
#[serde(try_from = "String")]
pub struct Duration(pub std::time::Duration);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not a duration; write one like 90s, 5m or 24h (the largest unit is h)")]
pub struct DurationError(String);

impl Duration {
    pub const fn from_minutes(minutes: u64) -> Self {
        Self(std::time::Duration::from_secs(minutes * 60))
    }

    pub const fn from_hours(hours: u64) -> Self {
        Self::from_minutes(hours * 60)
    }
}

impl FromStr for Duration {
    type Err = DurationError;

    fn from_str(text: &str) -> Result<Self, DurationError> {
        let nanos = nanoseconds(text.strip_prefix('+').unwrap_or(text)).and_then(|nanos| i64::try_from(nanos).ok());
        nanos
            .map(|nanos| Self(std::time::Duration::from_nanos(nanos.unsigned_abs())))
            .ok_or_else(|| DurationError(text.to_owned()))
    }
}

fn nanoseconds(mut text: &str) -> Option<u128> {
    if text == "0" {
        return Some(0);
    }
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let mut total: u128 = 0;
    loop {
        let (number, rest) = text.split_at(text.find(|c| !is_numeric(c))?);
        let (unit, rest) = rest.split_at(rest.find(is_numeric).unwrap_or(rest.len()));
        let scale = match unit {
            "ns" => 1,
            "us" | "µs" | "μs" => 1_000,
            "ms" => 1_000_000,
            "s" => SECOND,
            "m" => MINUTE,
            "h" => HOUR,
            _ => return None,
        };
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: u128 = format!("{whole}{fraction}").parse().ok()?;
        total = total.checked_add(digits.checked_mul(scale)? / 10u128.checked_pow(fraction.len().try_into().ok()?)?)?;
        if rest.is_empty() {
            return Some(total);
        }
        text = rest;
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let nanos = self.0.as_nanos();
        let seconds = decimal(nanos % MINUTE, 9);
        match nanos {
            1..1_000 => write!(f, "{nanos}ns"),
            1_000..1_000_000 => write!(f, "{}µs", decimal(nanos, 3)),
            1_000_000..SECOND => write!(f, "{}ms", decimal(nanos, 6)),
            0 | SECOND..MINUTE => write!(f, "{seconds}s"),
            MINUTE..HOUR => write!(f, "{}m{seconds}s", nanos / MINUTE),
            _ => write!(f, "{}h{}m{seconds}s", nanos / HOUR, nanos % HOUR / MINUTE),
        }
    }
}

fn decimal(number: u128, places: u32) -> String {
    let scale = 10u128.pow(places);
    let text = format!("{}.{:0width$}", number / scale, number % scale, width = places as usize);
    text.trim_end_matches('0').trim_end_matches('.').to_owned()
}

impl TryFrom<String> for Duration {
    type Error = DurationError;

    fn try_from(text: String) -> Result<Self, DurationError> {
        text.parse()
    }
}

impl JsonSchema for Duration {
    fn schema_name() -> Cow<'static, str> {
        "Duration".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "format": "go-duration"})
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_and_writes_as_go() {
        let cases =
            [("0", "0s"), ("90s", "1m30s"), ("1.5h", "1h30m0s"), ("1500us", "1.5ms"), (".5s", "500ms"), ("10s", "10s")];
        for (text, canonical) in cases {
            assert_eq!(text.parse::<Duration>().unwrap().to_string(), canonical);
        }
        for bad in ["", "5", "1d", "-1s", "s", "1.2.3s", "9999999h"] {
            assert!(bad.parse::<Duration>().is_err(), "{bad}");
        }
    }
}
