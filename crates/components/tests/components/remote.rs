use std::io::{Read, Write};
use std::net::TcpListener;

use careen_components::remote::{AddressPolicy, NOT_TLS, Remote};
use careen_core::Result;
use serde_json::json;

use crate::support::{Reply, Server};

/// From a registry whose pages each have `filler` and their own number, up to `last_page`.
async fn tags(filler: String, last_page: u32) -> Result<Vec<String>> {
    let registry = Server::start(None, move |request, _| {
        let page = request.target.split_once("?last=").map_or(1, |(_, last)| last.parse::<u32>().unwrap() + 1);
        let reply = Reply::ok(json!({"tags": [filler, page.to_string()]}).to_string());
        if page < last_page { reply.header("link", "<next>".into()) } else { reply }
    });
    Remote::new(None, Default::default(), 0)?.tags(&format!("{}/v2/app", registry.url).parse()?, None).await
}

#[tokio::test]
async fn tags_are_read_page_by_page_but_not_without_end() {
    assert_eq!(tags("latest".into(), 3).await.unwrap(), ["latest", "1", "2", "3"]);
    let failure = tags("x".repeat(1 << 20), 20).await.map(drop).unwrap_err();
    assert!(failure.to_string().contains("too many tags"), "{failure}");
}

#[tokio::test]
async fn a_server_that_speaks_plain_http_is_known_by_a_code() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}/v2/app", listener.local_addr().unwrap()).parse().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            drop(stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n"));
            // Closing with the handshake unread would reset the connection.
            drop(stream.read_to_end(&mut Vec::new()));
        }
    });
    let remote = Remote::new(None, AddressPolicy { offline: true, filter: None }, 0).unwrap();
    let failure = remote.tags(&url, None).await.unwrap_err();
    assert!(failure.has_code(NOT_TLS), "{failure}");
}
