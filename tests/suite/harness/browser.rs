//! Headless Chromium, driven through ChromeDriver.

use std::net::SocketAddr;

use ::levee::sandbox::{Daemon, Home, Port};
use tokio::runtime::{Builder, Runtime};

use super::{PATIENCE, Signal, Value, eventually, json, tool};

pub struct Browser {
    _driver: Daemon,
    _home: Home,
    _port: Port,
    runtime: Runtime,
    /// The session's URL.
    url: String,
}

impl Browser {
    /// Opens `/` on a screen this many pixels wide.
    pub fn open(address: SocketAddr, width: u32) -> Self {
        Self::open_url(&format!("http://{address}/"), width)
    }

    /// Any certificate is accepted.
    pub fn open_url(page: &str, width: u32) -> Self {
        Self::launch(page, width, &["disable-back-forward-cache"])
    }

    /// This one keeps the pages that it leaves, frozen, for the Back button.
    pub fn open_with_page_cache(page: &str, width: u32) -> Self {
        Self::launch(page, width, &[])
    }

    fn launch(page: &str, width: u32, more_arguments: &[&str]) -> Self {
        let (home, port) = (Home::new("browser").unwrap(), Port::reserve().unwrap());
        let mut command = home.command(tool("chromedriver"));
        command.arg(format!("--port={port}")).env("TMPDIR", home.path());
        let mut driver = Daemon::spawn(&mut command, &home.path().join("log"), Signal::KILL).unwrap();
        driver.wait_until(|| port.is_listening()).unwrap();

        // Over a pipe, the browser ends when its driver does.
        let mut arguments = vec!["headless", "remote-debugging-pipe", "disable-gpu", "no-proxy-server"];
        arguments.extend(["disable-quic", "disable-background-networking", "disable-component-update"]);
        arguments.extend(["disable-dev-shm-usage", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]);
        arguments.extend(more_arguments);
        arguments.extend(rustix::process::geteuid().is_root().then_some("no-sandbox"));
        let options = json!({
            "binary": tool("chromium"),
            "args": arguments,
            "mobileEmulation": { "deviceMetrics": { "width": width, "height": 800 } },
        });
        let runtime = Builder::new_current_thread().enable_all().build().unwrap();
        let url = format!("http://{}/session", port.address());
        let mut browser = Self { _driver: driver, _home: home, _port: port, runtime, url };
        let wanted = json!({
            "acceptInsecureCerts": true,
            "goog:chromeOptions": options,
            "goog:loggingPrefs": { "browser": "WARNING" },
        });
        let session = browser.post("", json!({ "capabilities": { "alwaysMatch": wanted } }));
        browser.url += &format!("/{}", session["sessionId"].as_str().unwrap());
        browser.visit(page);
        browser
    }

    pub fn visit(&self, page: &str) {
        self.post("/url", json!({ "url": page }));
    }

    pub fn back(&self) {
        self.post("/back", json!({}));
    }

    pub fn reload(&self) {
        self.post("/refresh", json!({}));
    }

    /// Opens another window beside those that it has, and acts on that one from now on.
    pub fn open_window(&self, page: &str) {
        let window = self.post("/window/new", json!({ "type": "window" }));
        self.post("/window", json!({ "handle": window["handle"] }));
        self.visit(page);
    }

    /// Presses the mouse's button on the element, and keeps it down until [`Self::release`].
    #[track_caller]
    pub fn press(&self, selector: &str) {
        let element = self.evaluate(&self.await_element(selector));
        let onto = json!({ "type": "pointerMove", "origin": element, "x": 0, "y": 0 });
        self.use_mouse(json!([onto, { "type": "pointerDown", "button": 0 }]));
    }

    pub fn release(&self) {
        self.use_mouse(json!([{ "type": "pointerUp", "button": 0 }]));
    }

    fn use_mouse(&self, actions: Value) {
        self.post(
            "/actions",
            json!({ "actions": [{ "type": "pointer", "id": "mouse", "actions": actions }] }),
        );
    }

    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.post("/execute/sync", json!({ "script": format!("return {expression}"), "args": [] }))
    }

    pub fn text(&self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?})?.textContent"));
        text.as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), || self.text(selector).contains(text));
    }

    /// Waits for the element, and clicks it.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.evaluate(&format!("{}.click()", self.await_element(selector)));
    }

    /// Waits for the field, and replaces its text, which it returns.
    #[track_caller]
    pub fn fill(&self, selector: &str, text: &str) -> Value {
        // React hears only of a value that is set as the browser sets it.
        self.evaluate(&format!(
            "((input) => {{
                const before = input.value;
                Object.getOwnPropertyDescriptor(Object.getPrototypeOf(input), 'value').set.call(input, {text:?});
                input.dispatchEvent(new Event('input', {{ bubbles: true }}));
                return before;
            }})({})",
            self.await_element(selector)
        ))
    }

    /// Returns an expression for it.
    #[track_caller]
    fn await_element(&self, selector: &str) -> String {
        let element = format!("document.querySelector({selector:?})");
        eventually(&format!("{selector} is there"), || self.evaluate(&format!("{element} !== null")) == true);
        element
    }

    /// Script errors, failed requests and breaches of the content security policy.
    pub fn complaints(&self) -> Value {
        self.post("/se/log", json!({ "type": "browser" }))
    }

    #[track_caller]
    fn post(&self, path: &str, body: Value) -> Value {
        let reply = self.runtime.block_on(async {
            let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
            client.post(format!("{}{path}", self.url)).json(&body).send().await?.json::<Value>().await
        });
        let value = reply.unwrap()["value"].take();
        assert!(value["error"].is_null(), "{value}");
        value
    }
}
