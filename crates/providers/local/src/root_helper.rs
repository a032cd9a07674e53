//! A root process that stands in for sudo while a user has pools or test runs.
//!
//! Their work goes on in the background, or long after the password was given, when sudo could only ask again. The
//! root helper runs `careen internal privileged` for that one user, on the caller's own standard streams.

use std::io::{IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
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

use crate::daemon::{launch, launched};
use crate::environment::standardise;
use crate::privileged::Root;
use crate::system::{socket_in, this_program};

const SOCKET: &str = "deputy.sock";
const IDLE: Timespec = Timespec { tv_sec: 2, tv_nsec: 0 };
const STREAMS_SPACE: usize = rustix::cmsg_space!(ScmRights(3));

#[derive(Serialize, Deserialize)]
struct Commission {
    home: PathBuf,
    user: u32,
    /// It ends once these are empty.
    duties: Vec<PathBuf>,
}

/// Makes sure that this user's commands need no password for as long as any of the folders `duties` has an entry.
/// It may ask for one now.
pub async fn appoint(home: &Home, duties: Vec<PathBuf>, reporter: &Reporter) -> Result<()> {
    if is_on_duty(home) {
        return Ok(());
    }
    let root = Root::obtain(reporter).await?;
    let _only_one = Lock::acquire(home.path(), || ()).await?;
    if is_on_duty(home) {
        return Ok(());
    }
    let commission = Commission { home: home.path().to_owned(), user: rustix::process::geteuid().as_raw(), duties };
    let mut command = tokio::process::Command::from(root.careen()?);
    command.args(["internal", "root-helper-start"]);
    let started = child::run(command, Some(&serde_json::to_string(&commission)?), reporter).await;
    started.map(drop).context("could not start the process that works as root in the background")
}

/// Whether clusters can be made and removed without sudo.
pub fn is_on_duty(home: &Home) -> bool {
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
    let commission: Commission = serde_json::from_str(&line)?;
    let mut command = Command::new(this_program()?);
    standardise(&mut command).args(["internal", "root-helper"]).stderr(std::process::Stdio::null());
    launch(&mut command, &commission, Path::new("/dev/null")).map(drop)
}

/// The root helper itself.
pub fn serve() -> Result<()> {
    let program = this_program()?;
    let (commission, listener) = launched(|commission: Commission| {
        let _ = rustix::process::setsid();
        let (_folder, socket) = socket_in(&commission.home, SOCKET)?;
        if_found(fs_err::remove_file(&socket))?;
        let listener = UnixListener::bind(&socket)?;
        fs_err::set_permissions(&socket, std::fs::Permissions::from_mode(0o600))?;
        fs_err::os::unix::fs::lchown(&socket, Some(commission.user), None)?;
        Ok((commission, listener))
    })?;
    let has_entries = |folder: &PathBuf| folder.read_dir().is_ok_and(|mut entries| entries.next().is_some());
    std::thread::scope(|scope| {
        loop {
            if poll(&mut [PollFd::new(&listener, PollFlags::IN)], Some(&IDLE)) != Ok(0) {
                let (stream, _) = listener.accept()?;
                if socket_peercred(&stream).is_ok_and(|caller| caller.uid.as_raw() == commission.user) {
                    scope.spawn(|| drop(answer(stream, &program)));
                }
            } else if !commission.duties.iter().any(has_entries) {
                if_found(fs_err::remove_file(commission.home.join(SOCKET)))?;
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
    recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut extras, RecvFlags::CMSG_CLOEXEC)?;
    let Some(RecvAncillaryMessage::ScmRights(streams)) = extras.drain().next() else { return Ok(()) };
    let Ok([input, output, errors]) = <[OwnedFd; 3]>::try_from(streams.collect::<Vec<_>>()) else { return Ok(()) };
    let mut command = Command::new(program);
    command.args(["internal", "privileged", "--progress", "json"]).stdin(input).stdout(output).stderr(errors);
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
    sendmsg(&stream, &[IoSlice::new(&[0])], &mut extras, SendFlags::empty())?;
    let mut answer = [1];
    stream.read_exact(&mut answer).map_err(|_| Failure::new("careen's root process ended without an answer"))?;
    Ok(answer[0])
}
