//! A failed call to AWS, as code can match on it and as a user can act on it.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_sts::error::{ProvideErrorMetadata, SdkError};
use careen_core::Failure;

const NO_CREDENTIALS: &str = "give careen AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and \
                              AWS_SECRET_ACCESS_KEY, or run it in a pod or on an instance that has a role";
pub const NO_QUOTA: &str = "raise that quota in AWS's Service Quotas, or free some of it; then run this again";
pub const NO_CAPACITY: &str = "try again later, or choose another instanceType, or other zones for a new cluster";
const DENIALS: [&str; 3] = ["AccessDenied", "AccessDeniedException", "UnauthorizedOperation"];
/// The SDK's descriptions of its own layers, which tell a user nothing.
const NOISE: [&str; 7] = [
    "service error",
    "unhandled error",
    "dispatch failure",
    "other",
    "io error",
    "the credential provider was not enabled",
    "an error occurred while loading credentials",
];

/// Like [`Failure`], which `?` turns it into, it does not implement [`Error`].
#[derive(Clone, Debug)]
pub struct AwsError {
    code: Option<String>,
    failure: Failure,
}

impl AwsError {
    /// AWS's own code, such as `DependencyViolation`. A call that got no answer has none.
    pub fn code(&self) -> Option<&str> {
        self.code.as_deref()
    }

    pub fn is_denial(&self) -> bool {
        self.code().is_some_and(|code| DENIALS.contains(&code))
    }

    /// For the calls that succeed, and list in their reply what they refused.
    pub fn in_reply(call: &str, code: Option<&str>, message: Option<&str>) -> Self {
        describe(call, &std::fmt::Error, code.or(Some("Unknown")), message, None)
    }
}

impl From<AwsError> for Failure {
    fn from(error: AwsError) -> Self {
        error.failure
    }
}

/// Every result of the SDK goes through this. A bare `?` compiles too, but loses the call's name and the remedy.
pub trait AwsResult<T> {
    fn aws(self) -> Result<T, AwsError>;
}

impl<T, E: Error + ProvideErrorMetadata + 'static> AwsResult<T> for Result<T, SdkError<E>> {
    fn aws(self) -> Result<T, AwsError> {
        self.map_err(|error| {
            let status = error.raw_response().map(|response| response.status().as_u16());
            describe(&call_of(std::any::type_name::<E>()), &error, error.code(), error.message(), status)
        })
    }
}

/// `ec2:DescribeVpcs` from `aws_sdk_ec2::operation::describe_vpcs::DescribeVpcsError`, with the prefix that IAM uses.
fn call_of(error_type: &str) -> String {
    let service = match error_type.split("::").next().unwrap_or_default().trim_start_matches("aws_sdk_") {
        "efs" => "elasticfilesystem",
        "elasticloadbalancingv2" => "elasticloadbalancing",
        service => service,
    };
    let operation = error_type.rsplit("::").next().unwrap_or_default();
    format!("{service}:{}", operation.strip_suffix("Error").unwrap_or(operation))
}

fn describe(
    call: &str,
    error: &(dyn Error + 'static),
    code: Option<&str>,
    message: Option<&str>,
    status: Option<u16>,
) -> AwsError {
    let causes = || std::iter::successors(Some(error), |&cause| cause.source());
    let mut failure = Failure::new(format!("{call} failed"));
    failure.chain.extend(match (code, status) {
        (Some(code), _) => [code].into_iter().chain(message).map(String::from).collect(),
        (None, Some(status @ 300..)) => vec![format!("HTTP status {status}")],
        _ => causes().map(ToString::to_string).filter(|text| !NOISE.contains(&text.as_str())).collect(),
    });
    let credentials: Vec<_> = causes().filter_map(|cause| cause.downcast_ref::<CredentialsError>()).collect();
    failure.hint = if credentials.iter().any(|error| matches!(error, CredentialsError::CredentialsNotLoaded(_))) {
        Some(NO_CREDENTIALS.into())
    } else if !credentials.is_empty() {
        Some("check where careen's AWS credentials come from; a role must exist, and trust whoever assumes it".into())
    } else {
        remedy(call, code, status, &failure.to_string())
    };
    AwsError { code: code.map(String::from), failure }
}

fn is_shortage(code: &str) -> bool {
    code.starts_with("Insufficient") && code.ends_with("Capacity")
}

fn remedy(call: &str, code: Option<&str>, status: Option<u16>, text: &str) -> Option<String> {
    let remedy = match (code, status) {
        _ if code.map_or(status == Some(403), |code| DENIALS.contains(&code)) => {
            return Some(format!("allow {call} for the IAM identity that careen uses"));
        }
        (Some("ExpiredToken" | "ExpiredTokenException" | "RequestExpired" | "RequestTimeTooSkewed"), _) => {
            "renew careen's AWS credentials, and check this machine's clock"
        }
        (
            Some(
                "AuthFailure"
                | "InvalidAccessKeyId"
                | "InvalidClientTokenId"
                | "InvalidSignatureException"
                | "SignatureDoesNotMatch"
                | "UnrecognizedClientException",
            ),
            _,
        ) => "check careen's AWS credentials, and that the region is enabled for their account",
        (
            Some(
                "RequestLimitExceeded"
                | "RequestThrottled"
                | "SlowDown"
                | "Throttling"
                | "ThrottlingException"
                | "TooManyRequestsException",
            ),
            _,
        ) => "the account's clients call AWS too often: try again, or lower careen's share with --aws-api-throttle",
        (Some(code), _) if is_shortage(code) => NO_CAPACITY,
        (Some(code), _) if code.ends_with("LimitExceeded") || code.starts_with("TooMany") => NO_QUOTA,
        (None, None) if text.contains("own rate limit") => "raise the limit with --aws-api-throttle",
        (None, None) if !text.contains("construct") => {
            "check the network, the region, and AWS_ENDPOINT_URL if it is set"
        }
        _ => return None,
    };
    Some(remedy.into())
}
