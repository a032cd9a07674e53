//! Events, each sent once for as long as it holds.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use careen_kube::controller::status::{event_about, shortened};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::PostParams;

use super::Cloud;

/// The API server keeps an event for an hour.
const REPEAT_AFTER: Duration = Duration::from_mins(30);

pub(super) struct Subject<'a> {
    pub(super) kind: &'static str,
    pub(super) namespace: Option<&'a str>,
    pub(super) name: &'a str,
    pub(super) uid: &'a str,
}

/// A subject's UID, and a reason.
type Topic = (String, &'static str);

/// The last message of each, and when it was sent.
#[derive(Default)]
pub(super) struct Sent(Mutex<HashMap<Topic, (String, Instant)>>);

impl Cloud {
    /// An event that cannot be sent is still in the log.
    pub(super) async fn event(&self, about: &Subject<'_>, is_warning: bool, reason: &'static str, message: &str) {
        let (Subject { kind, namespace, name, uid }, message) = (about, shortened(message));
        {
            let mut sent = self.sent.0.lock().unwrap_or_else(PoisonError::into_inner);
            sent.retain(|_, (_, at)| at.elapsed() < REPEAT_AFTER);
            let key = ((*uid).to_owned(), reason);
            if sent.get(&key).is_some_and(|(last, _)| *last == message) {
                return;
            }
            sent.insert(key, (message.clone(), Instant::now()));
        }
        let line =
            format!("{kind} {}{name}: {reason}: {message}", namespace.map(|it| format!("{it}/")).unwrap_or_default());
        if is_warning {
            self.reporter.warn(line)
        } else {
            self.reporter.note(line)
        }
        let [api_version, kind, name, uid] = ["v1", kind, name, uid].map(|text| Some(text.into()));
        let events = Api::namespaced(self.client.clone(), namespace.unwrap_or("default"));
        let about = ObjectReference {
            api_version,
            kind,
            namespace: namespace.map(Into::into),
            name,
            uid,
            ..Default::default()
        };
        let event = event_about(about, "careen-cloud-controller", is_warning, reason, &message);
        let _ = events.create(&PostParams::default(), &event).await;
    }
}
