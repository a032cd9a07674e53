//! Events, each sent once for as long as it holds.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use careen_aws_sdk::calls::Text;
use careen_kube::controller::status::{event_about, shortened};
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Api;
use kube::api::PostParams;

use super::Cloud;

/// The API server keeps an event for an hour.
const REPEAT_AFTER: Duration = Duration::from_mins(30);

/// A subject's UID, and a reason.
type Topic = (String, &'static str);

/// The last message of each, and when it was sent.
#[derive(Default)]
pub(super) struct Sent(Mutex<HashMap<Topic, (String, Instant)>>);

impl Cloud {
    /// An event that cannot be sent is still in the log.
    pub(super) async fn event(&self, about: &ObjectReference, is_warning: bool, reason: &'static str, message: &str) {
        let [kind, name, uid] = [&about.kind, &about.name, &about.uid].map(Text::text);
        let (namespace, message) = (about.namespace.as_deref(), shortened(message));
        {
            let mut sent = self.sent.0.lock().unwrap_or_else(PoisonError::into_inner);
            sent.retain(|_, (_, at)| at.elapsed() < REPEAT_AFTER);
            let key = (uid.to_owned(), reason);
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
        let events = Api::namespaced(self.client.clone(), namespace.unwrap_or("default"));
        let event = event_about(about.clone(), "careen-cloud-controller", is_warning, reason, &message);
        let _ = events.create(&PostParams::default(), &event).await;
    }
}
