//! An HTTP server that works on the bare socket, so that it can also break connections.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use serde_json::Value;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    time::Instant,
};

#[derive(Clone)]
pub enum Answer {
    /// These bytes, and then an orderly close.
    Raw(String),
    Reset,
    Silence,
}

impl Answer {
    pub fn ok(body: Value) -> Self {
        Self::status(200, "", body)
    }

    /// Each of `headers` ends in CRLF.
    pub fn status(status: u16, headers: &str, body: impl ToString) -> Self {
        let body = body.to_string();
        let length = body.len();
        Self::Raw(format!(
            "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n{body}"
        ))
    }
}

#[derive(Clone)]
pub struct Request {
    /// The method and the target.
    pub line: String,
    pub headers: HashMap<String, String>,
    pub body: String,
    pub at: Instant,
}

impl Request {
    pub fn json(&self) -> Value {
        assert_eq!(self.headers["content-type"], "application/json");
        serde_json::from_str(&self.body).unwrap()
    }
}

pub struct Server {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Server {
    /// Gives the answers in turn, and after them a 418.
    pub async fn start(answers: impl IntoIterator<Item = Answer>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = Self { url: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let (requests, mut answers) = (server.requests.clone(), Vec::from_iter(answers).into_iter());
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let request = read(&mut socket).await;
                requests.lock().unwrap().push(request);
                match answers.next().unwrap_or(Answer::status(418, "", "one request too many")) {
                    Answer::Raw(text) => drop(socket.write_all(text.as_bytes()).await),
                    Answer::Reset => socket.set_zero_linger().unwrap(),
                    Answer::Silence => std::future::pending().await,
                }
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}

async fn read(socket: &mut TcpStream) -> Request {
    let mut bytes = Vec::new();
    loop {
        assert_ne!(socket.read_buf(&mut bytes).await.unwrap(), 0, "the request ended early");
        let mut slots = [httparse::EMPTY_HEADER; 32];
        let mut head = httparse::Request::new(&mut slots);
        let httparse::Status::Complete(start) = head.parse(&bytes).unwrap() else { continue };
        let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
        let headers: HashMap<_, _> =
            head.headers.iter().map(|one| (one.name.to_lowercase(), text(one.value))).collect();
        if bytes.len() - start == headers["content-length"].parse::<usize>().unwrap() {
            let line = format!("{} {}", head.method.unwrap(), head.path.unwrap());
            return Request { line, headers, body: text(&bytes[start..]), at: Instant::now() };
        }
    }
}
