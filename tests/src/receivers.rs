//! Receivers of notices: an HTTP and an SMTP server on loopback, and a terminal.

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

type Messages = Arc<Mutex<Vec<String>>>;

#[derive(Default)]
pub struct Receiver {
    pub address: String,
    messages: Messages,
    is_down: Arc<AtomicBool>,
}

impl Receiver {
    /// Answers 503 to the first `failures` requests, and keeps the bodies of the rest.
    pub fn http(mut failures: usize) -> Self {
        Self::serve(move |mut stream, messages| {
            let mut reader = BufReader::new(stream.try_clone()?);
            let head: Vec<_> = reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let mut body = vec![
                0;
                head.iter()
                    .find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())
                    .unwrap_or(0)
            ];
            reader.read_exact(&mut body)?;
            let status = if failures > 0 { 503 } else { 200 };
            failures = failures.saturating_sub(1);
            messages
                .lock()
                .unwrap()
                .extend((status == 200).then(|| String::from_utf8(body).unwrap()));
            write!(
                stream,
                "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
            )
        })
    }

    /// Keeps each session, envelope and all, with quoted-printable's line breaks undone.
    pub fn smtp() -> Self {
        Self::serve(|mut stream, messages| {
            let (mut session, mut in_data) = (String::new(), false);
            stream.write_all(b"220 test\r\n")?;
            for line in BufReader::new(stream.try_clone()?).lines() {
                let line = line?;
                session += &format!("{line}\n");
                let answer = match line.as_str() {
                    "." if in_data => {
                        messages
                            .lock()
                            .unwrap()
                            .push(std::mem::take(&mut session).replace("=\n", ""));
                        "250 ok"
                    }
                    _ if in_data => continue,
                    "DATA" => "354 go on",
                    "QUIT" => "221 bye",
                    _ => "250 ok",
                };
                in_data = answer.starts_with("354");
                write!(stream, "{answer}\r\n")?;
            }
            Ok(())
        })
    }

    /// Accepts connections, and never answers.
    pub fn dead() -> Self {
        let mut held = Vec::new();
        Self::serve(move |stream, _| {
            held.push(stream);
            Ok(())
        })
    }

    /// A terminal of this user's on the simulated node. Each line is a message.
    pub fn terminal(node: &crate::Node, uid: u32) -> Self {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        let path = ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        std::os::unix::fs::chown(&path, Some(uid), None).unwrap();
        std::fs::create_dir_all(node.path("dev/pts")).unwrap();
        std::os::unix::fs::symlink(&path, node.path(&format!("dev/pts/{uid}"))).unwrap();
        let flags =
            rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC;
        let login = rustix::fs::open(path, flags, rustix::fs::Mode::empty()).unwrap();
        let receiver = Self::default();
        let messages = receiver.messages.clone();
        std::thread::spawn(move || {
            let _login = login;
            BufReader::new(std::fs::File::from(master))
                .lines()
                .map_while(Result::ok)
                .for_each(|line| messages.lock().unwrap().push(line));
        });
        receiver
    }

    fn serve(
        mut session: impl FnMut(TcpStream, &Messages) -> io::Result<()> + Send + 'static,
    ) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            address: listener.local_addr().unwrap().to_string(),
            ..Self::default()
        };
        let (messages, is_down) = (receiver.messages.clone(), receiver.is_down.clone());
        std::thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .filter(|_| !is_down.load(SeqCst))
                .for_each(|stream| drop(session(stream, &messages)))
        });
        receiver
    }

    /// While it is down, it hangs up on everybody.
    pub fn set_down(&self, is_down: bool) {
        self.is_down.store(is_down, SeqCst);
    }

    pub fn with(&self, text: &str) -> Vec<String> {
        self.messages
            .lock()
            .unwrap()
            .iter()
            .filter(|message| message.contains(text))
            .cloned()
            .collect()
    }

    #[track_caller]
    pub fn wait_for(&self, text: &str) -> String {
        crate::until(&format!("a message says {text}"), || self.with(text).pop())
    }
}
