//! Asks a test's own controller or agent for a page.

use crate::{Controller, Daemon, Ran, until};
use std::io::{Read, Write};

#[derive(Debug)]
pub struct Page {
    pub status: u16,
    head: String,
    pub body: String,
}

/// The address that follows "metrics are on" in the log.
pub fn address(daemon: &Daemon) -> String {
    let logged = || {
        Some(
            daemon
                .log()
                .split_once("metrics are on ")?
                .1
                .split_once(['\n', '"'])?
                .0
                .to_owned(),
        )
    };
    until("the address is logged", logged)
}

pub fn ask(address: &str, request: &str, cookie: &str) -> Page {
    let (mut stream, mut answer) = (
        std::net::TcpStream::connect(address).unwrap(),
        String::new(),
    );
    stream
        .write_all(format!("{request} HTTP/1.0\r\nCookie: {cookie}\r\n\r\n").as_bytes())
        .unwrap();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    Page {
        status: head[9..12].parse().unwrap(),
        head: head.to_owned(),
        body: body.to_owned(),
    }
}

impl Page {
    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        let value = self
            .head
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
        value.unwrap_or_else(|| panic!("no {name} in {}", self.head))
    }

    /// What follows each `start`, up to `end`.
    pub fn each_after(&self, start: &str, end: char) -> Vec<&str> {
        let rests = self.body.split(start).skip(1);
        rests.map(|rest| rest.split(end).next().unwrap()).collect()
    }

    pub fn linked_nodes(&self) -> Vec<&str> {
        self.each_after("href=\"/nodes/", '"')
    }

    #[track_caller]
    pub fn lacks(self, text: &str) -> Self {
        assert!(
            self.status == 200 && !self.body.contains(text),
            "{}\n{}",
            self.head,
            self.body
        );
        self
    }

    #[track_caller]
    pub fn shows(self, status: u16, text: &str) -> Self {
        assert!(
            self.status == status && self.body.contains(text),
            "{}\n{}",
            self.head,
            self.body
        );
        self
    }
}

/// Keeps the cookie of a login.
pub struct Browser {
    pub address: String,
    pub cookie: String,
}

impl Browser {
    pub fn new(controller: &Controller) -> Self {
        Self {
            address: address(&controller.daemon),
            cookie: String::new(),
        }
    }

    pub fn get(&self, path: &str) -> Page {
        ask(&self.address, &format!("GET {path}"), &self.cookie)
    }

    pub fn log_in(mut self, link: &str) -> Self {
        self.cookie = self
            .get(link)
            .header("set-cookie")
            .split(';')
            .next()
            .unwrap()
            .to_owned();
        self
    }
}

/// The path of the link that `janitorctl web` printed.
pub fn link(ran: Ran) -> String {
    let url = ran.exits(0).stdout;
    url[url.find("/login?").unwrap()..].trim().to_owned()
}
