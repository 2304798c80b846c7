//! One tab of headless Chromium, driven over its DevTools pipe.

use janitor_tests::{is_root, scratch, until};
use serde_json::{Value, json};
use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --hide-scrollbars --remote-debugging-pipe";
/// Chromium takes commands on descriptor 3, and answers on 4.
const WITH_PIPES: &str = r#"exec timeout 180 "$0" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;

pub struct Chromium {
    child: Child,
    answers: BufReader<ChildStdout>,
    last_id: u64,
    /// The tab's.
    session: Option<Value>,
    _profile: tempfile::TempDir,
}

impl Chromium {
    pub fn start() -> Self {
        let profile = scratch();
        let mut child = Command::new("sh")
            .args(["-c", WITH_PIPES])
            .arg(std::env::var("CHROMIUM").unwrap_or("chromium".to_owned()))
            .args(FLAGS.split_whitespace())
            .args(is_root().then_some("--no-sandbox"))
            .arg(format!("--user-data-dir={}", profile.path().display()))
            .arg("about:blank")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut browser = Self {
            answers: BufReader::new(child.stdout.take().unwrap()),
            child,
            last_id: 0,
            session: None,
            _profile: profile,
        };
        let tab = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": tab["targetId"], "flatten": true });
        browser.session = Some(browser.call("Target.attachToTarget", attach)["sessionId"].take());
        browser
    }

    fn try_call(&mut self, method: &str, params: Value) -> Result<Value, Value> {
        self.last_id += 1;
        let mut command = json!({ "id": self.last_id, "method": method, "params": params });
        if let Some(session) = &self.session {
            command["sessionId"] = session.clone();
        }
        let input = self.child.stdin.as_mut().unwrap();
        input.write_all(format!("{command}\0").as_bytes()).unwrap();
        loop {
            let mut message = Vec::new();
            self.answers.read_until(0, &mut message).unwrap();
            assert_eq!(message.pop(), Some(0), "Chromium has ended during {method}");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == self.last_id {
                return message.get_mut("result").map(Value::take).ok_or(message);
            }
        }
    }

    #[track_caller]
    fn call(&mut self, method: &str, params: Value) -> Value {
        self.try_call(method, params).unwrap()
    }

    /// The value of a JavaScript expression. The page's own ban on scripts does not apply to it.
    #[track_caller]
    pub fn evaluate(&mut self, expression: &str) -> Value {
        let params = json!({ "expression": expression, "returnByValue": true });
        let mut answer = self.call("Runtime.evaluate", params);
        assert!(answer.get("exceptionDetails").is_none(), "{answer}");
        answer["result"]["value"].take()
    }

    /// Does something that leads to another page, and waits until that has loaded.
    fn leave(&mut self, by: impl FnOnce(&mut Self)) {
        self.evaluate("window.isOld = true");
        by(self);
        let params = json!({ "expression": "!window.isOld && document.readyState == 'complete'" });
        until("the page has loaded", || {
            // This fails while there is no document.
            let answer = self.try_call("Runtime.evaluate", params.clone()).ok()?;
            (answer["result"]["value"] == true).then_some(())
        });
    }

    pub fn open(&mut self, url: &str) {
        assert!(url.starts_with("http://127.0.0.1:"), "{url}");
        self.leave(|tab| drop(tab.call("Page.navigate", json!({ "url": url }))));
    }

    /// Follows a link, or sends a form.
    pub fn click(&mut self, selector: &str) {
        let click = format!(
            "setTimeout(it => it.click(), 0, document.querySelector({selector:?}) ?? missing)"
        );
        self.leave(|tab| drop(tab.evaluate(&click)));
    }

    pub fn fill(&mut self, name: &str, value: &str) {
        self.evaluate(&format!(
            "document.querySelector('[name={name}]').value = {value:?}"
        ));
    }

    pub fn set_width(&mut self, width: u32) {
        let screen =
            json!({ "width": width, "height": 844, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// The document as Chromium has built it.
    pub fn html(&mut self) -> String {
        let html = self.evaluate("document.documentElement.outerHTML");
        html.as_str().unwrap().to_owned()
    }

    /// What a reader sees, with one space between words.
    pub fn text(&mut self) -> String {
        let text = self.evaluate(r"document.body.innerText.replace(/\s+/g, ' ')");
        text.as_str().unwrap().to_owned()
    }

    /// Of the whole page.
    pub fn save_screenshot(&mut self, file: &Path) {
        let area = self.evaluate("({x: 0, y: 0, width: innerWidth, height: document.documentElement.scrollHeight, scale: 1})");
        let shot = self.call(
            "Page.captureScreenshot",
            json!({ "clip": area, "captureBeyondViewport": true }),
        );
        let mut decoder = Command::new("base64")
            .arg("-d")
            .stdin(Stdio::piped())
            .stdout(std::fs::File::create(file).unwrap())
            .spawn()
            .unwrap();
        let encoded = shot["data"].as_str().unwrap().as_bytes();
        decoder.stdin.take().unwrap().write_all(encoded).unwrap();
        assert!(decoder.wait().unwrap().success());
    }
}

impl Drop for Chromium {
    /// It ends when its pipe is closed, which `wait` does.
    fn drop(&mut self) {
        let _ = self.child.wait();
    }
}
