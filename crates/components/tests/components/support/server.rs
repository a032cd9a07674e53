//! A small HTTP server on loopback that can misbehave, and a proxy.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The path and query, or the address in a CONNECT.
    pub target: String,
    pub authorization: Option<String>,
    /// The first byte that it asks for, if not the whole.
    pub from: Option<usize>,
    #[allow(dead_code, reason = "only the add-ons' tests read it")]
    pub body: String,
}

pub(crate) struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    /// Announce the whole body, and send half of it.
    pub cut_short: bool,
}

impl Reply {
    pub(crate) fn status(status: u16) -> Self {
        Self { status, headers: Vec::new(), body: Vec::new(), cut_short: false }
    }

    pub(crate) fn ok(body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..Self::status(200) }
    }

    /// The part that `request` asks for.
    pub(crate) fn for_range(self, request: &Request) -> Self {
        let (Some(from), 200, length) = (request.from, self.status, self.body.len()) else { return self };
        if from >= length {
            return Self::status(416);
        }
        let part = Self { status: 206, body: self.body[from..].into(), ..self };
        part.header("content-range", format!("bytes {from}-{}/{length}", length - 1))
    }

    pub(crate) fn header(mut self, name: &'static str, value: String) -> Self {
        self.headers.push((name, value));
        self
    }
}

pub(crate) struct Server {
    pub address: SocketAddr,
    pub url: String,
    log: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// `answer` is also given the server's own URL.
    pub(crate) fn start(
        tls: Option<Arc<rustls::ServerConfig>>,
        answer: impl Fn(&Request, &str) -> Reply + Send + Sync + 'static,
    ) -> Self {
        Self::listen(if tls.is_some() { "https" } else { "http" }, move |server, stream| match &tls {
            Some(tls) => {
                let connection = rustls::ServerConnection::new(tls.clone()).unwrap();
                server.respond(rustls::StreamOwned::new(connection, stream), &answer)
            }
            None => server.respond(stream, &answer),
        })
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.log.lock().unwrap().clone()
    }

    pub(crate) fn count(&self, ending: &str) -> usize {
        self.requests().iter().filter(|request| request.target.ends_with(ending)).count()
    }

    fn listen(scheme: &str, serve: impl Fn(&Self, TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let server = Self { address, url: format!("{scheme}://{address}"), log: Arc::default() };
        let shared = Arc::new((Self { address, url: server.url.clone(), log: server.log.clone() }, serve));
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || shared.1(&shared.0, stream));
            }
        });
        server
    }

    fn read_request(&self, stream: impl Read) -> io::Result<Request> {
        let mut stream = BufReader::new(stream);
        let lines: Vec<_> = (&mut stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        let target = lines.first().and_then(|line| line.split(' ').nth(1)).ok_or(io::ErrorKind::UnexpectedEof)?;
        let header = |start| lines.iter().find_map(|line| line.strip_prefix(start));
        let length = header("content-length: ").map_or(0, |length| length.parse().unwrap());
        let request = Request {
            target: target.to_owned(),
            authorization: header("authorization: ").map(str::to_owned),
            from: header("range: bytes=").map(|range| range.trim_end_matches('-').parse().unwrap()),
            body: io::read_to_string(stream.take(length))?,
        };
        self.log.lock().unwrap().push(request.clone());
        Ok(request)
    }

    fn respond(&self, mut stream: impl Read + Write, answer: impl Fn(&Request, &str) -> Reply) -> io::Result<()> {
        let Reply { status, headers, body, cut_short } = answer(&self.read_request(&mut stream)?, &self.url);
        let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head =
            format!("HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
        stream.write_all(&[head.as_bytes(), &body[..if cut_short { body.len() / 2 } else { body.len() }]].concat())?;
        stream.flush()
    }
}

/// Answers every CONNECT with a tunnel to `destination`.
pub(crate) fn tunnelling_proxy(destination: SocketAddr) -> Server {
    Server::listen("http", move |proxy, client| {
        proxy.read_request(&client)?;
        let server = TcpStream::connect(destination)?;
        (&client).write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server).and_then(|_| server.shutdown(Shutdown::Write)));
            io::copy(&mut &server, &mut &client).and_then(|_| client.shutdown(Shutdown::Write))
        })
    })
}
