//! The program in the pod. `up` and `dump` are child processes, so neither can keep it from answering.

use std::cell::{Cell, RefCell};
use std::io::Write;
use std::net::IpAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use careen_api::cluster::{ClusterFile, Resolved, expand};
use careen_cluster::dump::pack;
use careen_cluster::requests::within;
use careen_cluster::{ClusterFolder, ClusterProvider, Consent, Home, State, Status, child};
use careen_components::{Cache, Settings};
use careen_core::{Event, Failure, Reporter, Result};
use careen_kube::{direct_client, get_text};
use futures::StreamExt;
use itertools::Itertools;
use tokio::net::{TcpListener, TcpStream};
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};

use super::channel::{self, Question};
use super::health::{Health, RESTARTED};
use super::pod::{CHANNEL_PORT, CLUSTER_FILE, READY_PORT, SECRET_FOLDER, STATE};
use super::{check, file};

const CLUSTER: &str = "hosted";
/// In [`STATE`]: the events of `up`. It also shows that the pod has started before.
const PROGRESS: &str = "progress.jsonl";
const API_LIMIT: Duration = Duration::from_secs(3);
/// A job may restart its API server on purpose.
const LONGEST_OUTAGE: Duration = Duration::from_mins(5);
const CONNECTIONS: usize = 256;

/// Brings the cluster up, answers the operator until SIGTERM, and removes the cluster. It outlives a failure of the
/// cluster, so that there can be a dump. `provider_of` gives the provider that runs it inside the pod.
pub async fn serve(
    address: IpAddr,
    timeout: Duration,
    provider_of: impl FnOnce(&ClusterFolder) -> Result<Box<dyn ClusterProvider>>,
    reporter: &Reporter,
) -> Result<()> {
    let folder = Home::from_env()?.cluster(CLUSTER)?;
    let mut terminate = signal(SignalKind::terminate())?;
    let acceptor = channel::acceptor(Path::new(SECRET_FOLDER))?;
    let listener = TcpListener::bind((address, CHANNEL_PORT)).await?;
    let agent = Agent {
        provider: provider_of(&folder)?,
        folder,
        health: RefCell::new(Health::Starting("the cluster is being created".into())),
        away_since: Cell::default(),
        reporter,
    };
    let answer = async |connection| {
        // Whoever is refused or goes away has its own error.
        let _ = channel::answer(&acceptor, connection, async |question| agent.reply(question).await).await;
    };
    tokio::select! {
        () = accept(listener, answer) => {}
        () = agent.run(address, timeout) => {}
        _ = terminate.recv() => {}
    }
    agent.provider.down(Consent::THROWAWAY, reporter).await.map(drop)
}

struct Agent<'a> {
    folder: ClusterFolder,
    provider: Box<dyn ClusterProvider>,
    health: RefCell<Health>,
    away_since: Cell<Option<Instant>>,
    reporter: &'a Reporter,
}

impl Agent<'_> {
    async fn run(&self, address: IpAddr, timeout: Duration) {
        let ready = async {
            self.up(address, timeout).await?;
            let probes = TcpListener::bind((address, READY_PORT)).await?;
            self.health.replace(Health::Ready { kubeconfig: self.folder.kubeconfig()? });
            accept(probes, async |_| ()).await;
            Result::<()>::Ok(())
        };
        if let Err(failure) = ready.await {
            self.give_up(failure.explained());
        }
        std::future::pending().await
    }

    async fn up(&self, address: IpAddr, timeout: Duration) -> Result<()> {
        let progress = match fs_err::File::create_new(Path::new(STATE).join(PROGRESS)) {
            Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => return Err(Failure::new(RESTARTED)),
            other => other?,
        };
        let (mut file, _) = ClusterFile::read(Path::new(SECRET_FOLDER).join(CLUSTER_FILE))?;
        check(&file)?;
        let version = expand(&file, &Resolved::default())?.kubernetes_version;
        Cache::new(Settings::from_env()?).borrow_from_own_image(&version)?;
        file::listen_on(&mut file, address);
        let path = Path::new(STATE).join(CLUSTER_FILE);
        fs_err::write(&path, file.to_yaml()?)?;

        let log = self.reporter.clone();
        let reporter = Reporter::new(move |event| {
            if !matches!(event, Event::Progress { .. } | Event::Detail { .. }) {
                let _ = writeln!(progress.file(), "{}", serde_json::json!(event));
            }
            log.emit(event);
        });
        let mut up = careen("up")?;
        up.args(["--throwaway", "--file"]).arg(path).arg(format!("--timeout={}s", timeout.as_secs()));
        up.arg(format!("--kubeconfig={STATE}/kubeconfig"));
        // Its hints are for someone at a terminal on this machine.
        child::run(up, None, &reporter).await.map(drop).map_err(|failure| Failure { hint: None, ..failure })
    }

    async fn reply(&self, question: Question) -> Result<Vec<u8>> {
        match question {
            Question::Health => Ok(serde_json::to_vec(&self.health().await)?),
            Question::Dump => self.dump().await,
        }
    }

    async fn health(&self) -> Health {
        let known = self.health.borrow().clone();
        let Health::Ready { kubeconfig } = &known else { return known };
        let status = Status::of(&self.folder, self.provider.known_machines());
        if status.state == State::Stopped || !status.problems.is_empty() {
            let stopped = status.nodes.iter().filter(|node| !node.running).map(|node| &node.name).join(", ");
            return self.give_up(format!("these nodes have ended: {stopped}"));
        }
        let Err(failure) = ask_api_server(kubeconfig).await else {
            self.away_since.set(None);
            return known;
        };
        let since = self.away_since.get().unwrap_or_else(Instant::now);
        self.away_since.set(Some(since));
        if since.elapsed() > LONGEST_OUTAGE {
            return self.give_up(format!("the API server has not been ready for {LONGEST_OUTAGE:?}: {failure}"));
        }
        Health::Starting(format!("the API server is not ready: {failure}"))
    }

    fn give_up(&self, cause: String) -> Health {
        self.reporter.warn(format!("the cluster is broken: {cause}"));
        self.health.replace(Health::Broken(cause));
        self.health.borrow().clone()
    }

    async fn dump(&self) -> Result<Vec<u8>> {
        let target = tempfile::tempdir_in(STATE)?;
        let mut dump = careen("dump")?;
        dump.arg("--to").arg(target.path());
        if let Err(failure) = child::run(dump, None, self.reporter).await {
            fs_err::write(target.path().join("incomplete.txt"), format!("{failure}\n"))?;
        }
        fs_err::copy(Path::new(STATE).join(PROGRESS), target.path().join(PROGRESS))?;
        if let Health::Broken(cause) = &*self.health.borrow() {
            fs_err::write(target.path().join("failure.txt"), format!("{cause}\n"))?;
        }
        tokio::task::spawn_blocking(move || pack(target.path())).await?
    }
}

fn careen(verb: &str) -> Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args([verb, CLUSTER]);
    Ok(command)
}

async fn ask_api_server(kubeconfig: &str) -> Result<String> {
    let client = direct_client(kubeconfig).await?;
    within(API_LIMIT, async { Ok(get_text(&client, "/readyz").await?) }).await
}

/// Never returns.
async fn accept(listener: TcpListener, handle: impl AsyncFn(TcpStream)) {
    let take = async |accepted: std::io::Result<(TcpStream, _)>| match accepted {
        Ok((connection, _)) => handle(connection).await,
        // Most likely out of descriptors, for now.
        Err(_) => tokio::time::sleep(Duration::from_secs(1)).await,
    };
    futures::stream::repeat(()).then(|()| listener.accept()).for_each_concurrent(CONNECTIONS, take).await;
}
