//! Forwarding SCTP. Its one-to-one sockets listen and connect as TCP's do, but carry messages, each with a stream and a
//! payload protocol that must arrive as they were sent.

use std::io;
use std::net::SocketAddr;

use rustix::net::{AddressFamily, SocketFlags, SocketType, ipproto, socket_with};
use tokio::io::Interest;
use tokio::net::{TcpSocket, TcpStream};

use crate::system::{MessageDetails, prepare_sctp, receive_message, send_message};

/// Above the largest that Linux sends by default.
const LARGEST_MESSAGE: usize = 256 << 10;

pub(super) fn socket(address: SocketAddr) -> io::Result<TcpSocket> {
    let family = if address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = socket_with(family, SocketType::STREAM, flags, Some(ipproto::SCTP)).map_err(|error| match error {
        rustix::io::Errno::PROTONOSUPPORT => io::Error::other("this kernel has no SCTP; try `modprobe sctp`"),
        other => other.into(),
    })?;
    prepare_sctp(&socket)?;
    Ok(TcpSocket::from_std_stream(socket.into()))
}

/// An association cannot be half closed, so it ends with either direction.
pub(super) async fn relay(client: &TcpStream, server: &TcpStream) -> io::Result<()> {
    tokio::select! {
        ended = pass_on(client, server) => ended,
        ended = pass_on(server, client) => ended,
    }
}

async fn pass_on(from: &TcpStream, to: &TcpStream) -> io::Result<()> {
    let (mut buffer, mut details, mut filled) = (vec![0; LARGEST_MESSAGE], MessageDetails::default(), 0);
    loop {
        let (length, is_whole) =
            from.async_io(Interest::READABLE, || receive_message(from, &mut buffer[filled..], &mut details)).await?;
        if length == 0 {
            return Ok(());
        }
        filled += length;
        if is_whole {
            to.async_io(Interest::WRITABLE, || send_message(to, &mut buffer[..filled], &mut details)).await?;
            filled = 0;
        }
    }
}
