//! A root process that stands in for sudo while a user has pools or test runs.
//!
//! Their work goes on in the background, or long after the password was given, when sudo could only ask again. The
//! root helper runs `careen internal privileged` for that one user, on the caller's own standard streams.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use careen_cluster::{Home, child};
use careen_core::files::{Lock, if_found};
use careen_core::{Context, Failure, Reporter, Result};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg, sockopt::socket_peercred,
};
use serde::{Deserialize, Serialize};

use crate::environment::standardise;
use crate::resident::{launch, launched};
use crate::system::{has_entries, set_mode, socket_in, this_program};

const SOCKET: &str = "deputy.sock";
const IDLE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const STREAMS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

#[derive(Serialize, Deserialize)]
struct Settings {
    home: PathBuf,
    user: u32,
    /// It ends once these are empty.
    watched: Vec<PathBuf>,
}

/// `as_root` runs careen.
pub(crate) async fn install(as_root: Command, home: &Home, watched: Vec<PathBuf>, reporter: &Reporter) -> Result<()> {
    let _only_one = Lock::acquire(home.path(), || ()).await?;
    if is_running(home) {
        return Ok(());
    }
    let settings = Settings { home: home.path().to_owned(), user: rustix::process::geteuid().as_raw(), watched };
    let mut command = tokio::process::Command::from(as_root);
    command.args(["internal", "root-helper-start"]);
    let started = child::run(command, Some(&serde_json::to_string(&settings)?), reporter).await;
    started.map(drop).context("could not start the process that works as root in the background")
}

/// Whether clusters can be made and removed without sudo.
pub fn is_running(home: &Home) -> bool {
    rustix::process::geteuid().is_root() || connect(home).is_ok()
}

fn connect(home: &Home) -> Result<UnixStream> {
    let (_folder, socket) = socket_in(home.path(), SOCKET)?;
    Ok(UnixStream::connect(socket)?)
}

/// Under sudo, which would otherwise stay on the user's terminal for as long as the root helper runs.
pub fn start() -> Result<()> {
    let mut line = String::new();
    std::io::stdin().read_line(&mut line)?;
    let settings: Settings = serde_json::from_str(&line)?;
    let mut command = Command::new(this_program()?);
    standardise(&mut command).args(["internal", "root-helper"]).stderr(std::process::Stdio::null());
    launch(&mut command, &settings, Path::new("/dev/null")).map(drop)
}

/// The root helper itself.
pub fn serve() -> Result<()> {
    let program = this_program()?;
    let (settings, listener) = launched(|settings: Settings| {
        let _ = rustix::process::setsid();
        let (_folder, socket) = socket_in(&settings.home, SOCKET)?;
        if_found(fs_err::remove_file(&socket))?;
        let listener = UnixListener::bind(&socket)?;
        set_mode(&socket, 0o600)?;
        fs_err::os::unix::fs::lchown(&socket, Some(settings.user), None)?;
        Ok((settings, listener))
    })?;
    std::thread::scope(|scope| {
        loop {
            if poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&IDLE)) != Ok(0) {
                let (stream, _) = listener.accept()?;
                if socket_peercred(&stream).is_ok_and(|caller| caller.uid.as_raw() == settings.user) {
                    scope.spawn(|| drop(answer(stream, &program)));
                }
            } else if !settings.watched.iter().any(|folder| has_entries(folder)) {
                if_found(fs_err::remove_file(settings.home.join(SOCKET)))?;
                return Ok(());
            }
        }
    })
}

/// Answers with one byte, which is 0 after a success.
fn answer(mut stream: UnixStream, program: &Path) -> Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    let mut space = [MaybeUninit::uninit(); STREAMS_SPACE];
    let mut extras = RecvAncillaryBuffer::new(&mut space);
    let mut is_logging = [0];
    recvmsg(&stream, &mut [IoSliceMut::new(&mut is_logging)], &mut extras, RecvFlags::CMSG_CLOEXEC)?;
    let Some(RecvAncillaryMessage::ScmRights(streams)) = extras.drain().next() else { return Ok(()) };
    let Ok([input, output, errors]) = <[OwnedFd; 3]>::try_from(streams.collect::<Vec<_>>()) else { return Ok(()) };
    let mut command = Command::new(program);
    command.args(["internal", "privileged", "--progress", "json"]).stdin(input).stdout(output).stderr(errors);
    command.args((is_logging == [1]).then_some("--debug-log"));
    let has_failed = !command.status()?.success();
    Ok(stream.write_all(&[has_failed.into()])?)
}

/// Takes the place of `sudo careen internal privileged`, and gives its exit code.
pub fn call() -> Result<u8> {
    let mut stream = connect(&Home::from_env()?).context("could not reach careen's root process")?;
    let (input, output, errors) = (std::io::stdin(), std::io::stdout(), std::io::stderr());
    let streams = [input.as_fd(), output.as_fd(), errors.as_fd()];
    let mut space = [MaybeUninit::uninit(); STREAMS_SPACE];
    let mut extras = SendAncillaryBuffer::new(&mut space);
    extras.push(SendAncillaryMessage::ScmRights(&streams));
    sendmsg(&stream, &[IoSlice::new(&[child::is_logging().into()])], &mut extras, SendFlags::empty())?;
    let mut answer = [1];
    stream.read_exact(&mut answer).map_err(|_| Failure::new("careen's root process ended without an answer"))?;
    Ok(answer[0])
}
