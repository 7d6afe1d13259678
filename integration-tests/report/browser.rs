//! Headless Chromium, driven through the DevTools protocol on a pipe.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    process::{ChildStdout, Command, Stdio},
};

use base64::{Engine, engine::general_purpose::STANDARD};
use preflight_testbed::{
    process::{self, Daemon},
    skip,
};
use serde_json::{Value, json};
use tempfile::TempDir;

/// No name resolves, so the browser's own errands go nowhere. Its sandbox does not start as root.
const FLAGS: [&str; 7] = [
    "--headless",
    "--remote-debugging-pipe",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-background-networking",
    "--hide-scrollbars",
    "--no-sandbox",
];

pub struct Browser {
    chromium: Daemon,
    replies: BufReader<ChildStdout>,
    session: Value,
    last_id: u32,
    /// Since the page was opened.
    events: Vec<Value>,
    folder: TempDir,
}

impl Browser {
    pub fn start() -> Self {
        let folder = process::scratch();
        let mut command = Command::new("sh");
        command
            .args(["-c", r#"exec "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null"#, skip::chromium().unwrap()])
            .args(FLAGS);
        command.arg(format!("--user-data-dir={}", folder.path().display())).env("HOME", folder.path());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        let mut chromium = Daemon::spawn(command);
        let replies = BufReader::new(chromium.0.stdout.take().unwrap());
        let mut browser = Self { chromium, replies, session: Value::Null, last_id: 0, events: Vec::new(), folder };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = attached["sessionId"].take();
        for domain in ["Page", "Network"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser
    }

    /// Loads a page from a file, as a reader of a ticket would.
    pub fn open(&mut self, page: &str) {
        let path = self.folder.path().join(format!("{}.html", self.last_id));
        fs::write(&path, page).unwrap();
        self.events.clear();
        self.call("Page.navigate", json!({"url": format!("file://{}", path.display())}));
        while !self.events.iter().any(|event| event["method"] == "Page.loadEventFired") {
            let event = self.receive();
            self.events.push(event);
        }
    }

    /// How many requests the page has made, itself included.
    pub fn requests(&self) -> usize {
        self.events.iter().filter(|event| event["method"] == "Network.requestWillBeSent").count()
    }

    /// `scheme` is `light` or `dark`.
    pub fn view(&mut self, width: u32, scheme: &str) {
        let screen = json!({"width": width, "height": 800, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
        self.call(
            "Emulation.setEmulatedMedia",
            json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
        );
    }

    pub fn evaluate(&mut self, expression: &str) -> Value {
        let mut answer = self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}));
        assert!(answer["exceptionDetails"].is_null(), "{expression}: {answer:#}");
        answer["result"]["value"].take()
    }

    /// A PNG of the page from its top to the end of the element that `selector` picks.
    pub fn screenshot(&mut self, selector: &str) -> Vec<u8> {
        let height = self
            .evaluate(&format!("Math.ceil(document.querySelector({selector:?}).getBoundingClientRect().bottom) + 14"));
        let clip = json!({"x": 0, "y": 0, "width": self.evaluate("innerWidth"), "height": height, "scale": 1});
        let shot = self.call("Page.captureScreenshot", json!({"clip": clip, "captureBeyondViewport": true}));
        STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.last_id += 1;
        let mut message = json!({"id": self.last_id, "method": method, "params": params});
        if !self.session.is_null() {
            message["sessionId"] = self.session.clone();
        }
        self.chromium.0.stdin.as_mut().unwrap().write_all(format!("{message}\0").as_bytes()).unwrap();
        loop {
            let mut message = self.receive();
            if message["id"] == self.last_id {
                assert!(message["error"].is_null(), "{method}: {message}");
                return message["result"].take();
            }
            self.events.push(message);
        }
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        serde_json::from_slice(message.strip_suffix(&[0]).expect("Chromium has ended")).unwrap()
    }
}
