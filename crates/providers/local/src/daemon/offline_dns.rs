//! The resolver of a cluster that has no egress: no name exists.
//!
//! A closed port would do for most clients, but CoreDNS tries one again without a pause, for a second of processor
//! time. It makes such a lookup itself as it starts.

use std::net::IpAddr;

use careen_core::{Context, Result};
use simple_dns::{Packet, PacketFlag, RCODE};
use tokio::net::UdpSocket;

pub(super) async fn listen(gateway: IpAddr) -> Result<impl Future<Output = ()>> {
    let socket = UdpSocket::bind((gateway, 53)).await.context("could not open the resolver's port")?;
    Ok(async move {
        let mut buffer = [0; 1500];
        loop {
            if let Ok((length, asker)) = socket.recv_from(&mut buffer).await
                && let Some(reply) = denial(&buffer[..length])
            {
                let _ = socket.send_to(&reply, asker).await;
            }
        }
    })
}

fn denial(query: &[u8]) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|packet| !packet.has_flags(PacketFlag::RESPONSE))?;
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    (*reply.rcode_mut(), reply.questions) = (RCODE::NameError, query.questions);
    reply.build_bytes_vec().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_is_denied_and_an_answer_is_not_answered() {
        let question = b"\x00\x07\x01\x00\x00\x01\0\0\0\0\0\0\x01a\x00\x00\x01\x00\x01";
        let reply = denial(question).unwrap();
        assert_eq!((&reply[..4], &reply[4..]), (&b"\x00\x07\x81\x83"[..], &question[4..]));
        assert_eq!((denial(&reply), denial(b"\x00")), (None, None));
    }
}
