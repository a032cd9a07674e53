//! A user of the library, with ways to look at the cluster and to stand in for its controllers.

mod api_server;
mod controllers;
pub(crate) mod objects;
#[path = "../../../../components/tests/components/support/server.rs"]
#[expect(dead_code, reason = "only its plain server is needed here")]
pub(crate) mod server;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use careen_addons::{FetchPolicy, Installer, Plan, PlanOptions, Release, Sources, Waiting};
use careen_api::addon::{Addon, Precious};
use careen_components::Settings;
use careen_core::{Check, Failure, Reporter, Result, Wait};
use careen_kube::Connection;
use http::{Method, Request};
use kube::Client;
use kube::client::Body;
use serde_json::{Value, json};

pub(crate) use self::api_server::kubectl;
pub(crate) use self::controllers::Controllers;

/// Only ends a test that would hang.
pub(crate) const DEADLINE: Duration = Duration::from_secs(120);

pub(crate) fn addon(name: &str, spec: Value) -> Addon {
    Addon { name: name.into(), spec: serde_json::from_value(spec).unwrap(), plan_only: false }
}

/// In a namespace of its own name.
pub(crate) fn inline(name: &str, objects: &[Value]) -> Addon {
    addon(name, json!({"namespace": name, "source": {"inline": careen_api::yaml::stream(objects.to_vec())}}))
}

pub(crate) fn sources(policy: FetchPolicy) -> Sources {
    Sources::new(policy, Settings { offline: true, ..Settings::from_env().unwrap() })
}

pub(crate) fn write_files(root: &Path, files: &[(&str, &str)]) -> PathBuf {
    for (name, content) in files {
        fs_err::create_dir_all(root.join(name).parent().unwrap()).unwrap();
        fs_err::write(root.join(name), content).unwrap();
    }
    root.to_owned()
}

#[track_caller]
pub(crate) fn assert_refused<T>(outcome: Result<T>, words: &str) -> Failure {
    let Err(failure) = outcome else { panic!("it was not refused with {words:?}") };
    assert!(failure.to_string().contains(words), "no {words:?} in: {failure}");
    failure
}

/// One line for each change, such as `Create ConfigMap a/b`.
pub(crate) fn changes(plan: &Plan) -> Vec<String> {
    let changes = plan.addons.iter().flat_map(|addon| &addon.changes);
    changes
        .map(|change| format!("{} {}", format!("{:?}", change.action).split(' ').next().unwrap(), change.object))
        .collect()
}

pub(crate) fn is_write<B>(request: &Request<B>) -> bool {
    request.method() != Method::GET && !request.uri().to_string().contains("dryRun=All")
}

#[derive(Clone)]
pub(crate) struct User {
    pub client: Client,
    pub policy: FetchPolicy,
    pub options: PlanOptions,
    pub waiting: Waiting,
    writes: Arc<Mutex<Vec<String>>>,
}

impl User {
    pub(crate) async fn admin() -> Self {
        Self::new(None).await
    }

    /// The service account `default/NAME`.
    pub(crate) async fn account(name: &str) -> Self {
        Self::new(Some(format!("system:serviceaccount:default:{name}"))).await
    }

    async fn new(as_user: Option<String>) -> Self {
        let connection =
            Connection { kubeconfig: Some(api_server::kubeconfig().into()), as_user, ..Connection::default() };
        let (real, writes) = (connection.client().await.unwrap().unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let log = writes.clone();
        let logging = tower::service_fn(move |request: Request<Body>| {
            log.lock()
                .unwrap()
                .extend(is_write(&request).then(|| format!("{} {}", request.method(), request.uri().path())));
            let real = real.clone();
            async move { real.send(request).await }
        });
        let waiting = Waiting { for_health: false, timeout: DEADLINE };
        Self {
            client: Client::new(logging, "default"),
            policy: FetchPolicy::TRUSTED,
            options: PlanOptions::default(),
            waiting,
            writes,
        }
    }

    pub(crate) fn patient(mut self) -> Self {
        self.waiting.for_health = true;
        self
    }

    /// The requests that could change something, since the last call.
    pub(crate) fn writes(&self) -> Vec<String> {
        std::mem::take(&mut self.writes.lock().unwrap())
    }

    pub(crate) fn installer(&self) -> Installer {
        Installer::new(self.client.clone())
    }

    pub(crate) async fn prepare(&self, addons: &[Addon]) -> Result<Vec<Release>> {
        let fetched = sources(self.policy).fetch(addons, Some(&self.client), &Reporter::silent()).await?;
        self.installer().prepare(&fetched, &self.installer().catalog().await?).await
    }

    pub(crate) async fn plan(&self, addons: &[Addon]) -> Result<Plan> {
        self.installer().plan(self.prepare(addons).await?, self.options).await
    }

    pub(crate) async fn carry_out(&self, releases: Vec<Release>) -> Result<Plan> {
        let plan = self.installer().plan(releases, self.options).await?;
        self.installer().apply(&plan, self.waiting, &Reporter::silent()).await.map(|()| plan)
    }

    pub(crate) async fn apply_all(&self, addons: &[Addon]) -> Result<Plan> {
        self.carry_out(self.prepare(addons).await?).await
    }

    pub(crate) async fn apply(&self, addon: &Addon) -> Result<Plan> {
        self.apply_all(std::slice::from_ref(addon)).await
    }

    pub(crate) async fn rollback(&self, name: &str, to: Option<u32>) -> Result<Plan> {
        let installer = self.installer();
        self.carry_out(vec![installer.prepare_rollback(name, to, &installer.catalog().await?).await?]).await
    }

    pub(crate) async fn remove(&self, name: &str, also: &[Precious]) -> Result<Plan> {
        let (installer, also) = (self.installer(), also.iter().copied().collect());
        self.carry_out(Vec::from_iter(installer.prepare_removal(name, &also, &installer.catalog().await?).await?)).await
    }

    pub(crate) async fn assert_settled(&self, addon: &Addon) {
        self.writes();
        let plan = self.apply(addon).await.unwrap();
        assert!(plan.is_empty(), "{plan}");
        assert_eq!(self.writes(), [""; 0]);
    }

    /// Gives `default/NAME` the roles that are printed for the add-on, and waits until they hold.
    pub(crate) async fn grant(&self, addon: &Addon) -> Self {
        let release = self.prepare(std::slice::from_ref(addon)).await.unwrap().remove(0);
        let objects = release.grant_to(&format!("default/{}", addon.name).parse().unwrap());
        kubectl("apply --validate=false -f -", &careen_api::yaml::stream(objects));
        self.until_rbac_has_caught_up().await;
        Self { waiting: self.waiting, ..Self::account(&addon.name).await }
    }

    /// The authorizer has a cache for each of RBAC's four kinds. Once it has seen new objects of all four, it has seen
    /// all that was written before them.
    pub(crate) async fn until_rbac_has_caught_up(&self) {
        static COUNT: std::sync::atomic::AtomicUsize = std::sync::atomic::AtomicUsize::new(0);
        let name = format!("marker-{}", COUNT.fetch_add(1, std::sync::atomic::Ordering::Relaxed));
        for (kind, scope) in [("Role", "namespaces/default/"), ("ClusterRole", "")] {
            let collection = format!("/apis/rbac.authorization.k8s.io/v1/{scope}{}", kind.to_lowercase());
            let role = json!({"metadata": {"name": name}, "rules": [{"apiGroups": [""], "resources": ["markers"], "verbs": [kind]}]});
            self.send(Method::POST, &format!("{collection}s"), role).await.unwrap();
            let binding = json!({"metadata": {"name": name}, "roleRef": {"kind": kind, "name": name}, "subjects": [{"kind": "User", "name": name}]});
            self.send(Method::POST, &format!("{collection}bindings"), binding).await.unwrap();
            let review = json!({"spec": {"user": name, "resourceAttributes": {"namespace": "default", "resource": "markers", "verb": kind}}});
            let is_allowed = async || {
                let answer = self
                    .send(Method::POST, "/apis/authorization.k8s.io/v1/subjectaccessreviews", review.clone())
                    .await?;
                Ok(if answer["status"]["allowed"] == true { Check::Ready(()) } else { Check::Pending("denied".into()) })
            };
            Wait::new("the authorizer", DEADLINE).poll(is_allowed).await.unwrap();
        }
    }

    pub(crate) async fn send(&self, method: Method, path: &str, body: Value) -> kube::Result<Value> {
        let content_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(path).header("content-type", content_type);
        self.client
            .request(request.body(if body.is_null() { Vec::new() } else { body.to_string().into() }).unwrap())
            .await
    }

    /// Null if there is no such object.
    pub(crate) async fn get(&self, path: &str) -> Value {
        match self.send(Method::GET, path, Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            other => other.unwrap(),
        }
    }

    /// As another writer would.
    pub(crate) async fn patch(&self, path: &str, patch: Value) {
        self.send(Method::PATCH, &format!("{path}?fieldManager=someone"), patch).await.unwrap();
    }

    pub(crate) async fn names(&self, collection: &str) -> Vec<String> {
        let list = self.get(collection).await;
        list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|item| item["metadata"]["name"].as_str().unwrap().into())
            .collect()
    }

    pub(crate) async fn config_maps(&self, namespace: &str) -> Vec<String> {
        self.names(&format!("/api/v1/namespaces/{namespace}/configmaps")).await
    }

    pub(crate) async fn records_of(&self, addon: &str) -> Vec<String> {
        let all = self.names("/api/v1/namespaces/careen-addons/secrets").await;
        all.into_iter().filter(|name| name.split('.').next() == Some(addon)).collect()
    }
}
