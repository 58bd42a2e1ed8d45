//! The readers, and the connection to a gateway that they and the writers use.

use std::fmt::Write;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::checker::{Checker, Question};
use crate::harness::{Client, PATIENCE, Reply, Request, batch};
use crate::queries::Query;
use crate::shop::{pick_row, table};
use crate::stage::Instance;
use crate::teams::Ask;
use crate::trial::Trial;
use crate::{clock, users};

const PIPELINE: usize = 32;
/// So many queries are in use at a time, on all gateways alike, so that each is cached and is asked for again.
const QUERIES_IN_USE: u64 = 12;
/// How often one of them gives way to a new one.
const QUERY_TURNOVER_MILLIS: u64 = 250;

#[derive(Clone, Copy)]
pub enum Style {
    /// Many bounded reads at once, for volume.
    Pipelined,
    /// One bounded read at a time, which dates each of them closely.
    Single,
    /// Strict reads and batches.
    Mixed,
    /// Lists, joined documents and reads of the clock, bounded and strict.
    Queries,
    /// Rows, batches and lists that belong to someone, bounded and strict, as any user.
    Users,
}

fn pick_query(trial: &Trial, rng: &mut Rng) -> Query {
    let oldest = trial.journal.now().as_millis() as u64 / QUERY_TURNOVER_MILLIS;
    Query::any(&mut Rng::with_seed((trial.seed << 32) + oldest + rng.u64(..QUERIES_IN_USE)))
}

pub fn read(trial: &Trial, gateway: usize, style: Style, pause: Duration, mut rng: Rng) {
    while trial.goes_on() {
        let Some(mut line) = Line::open(trial, gateway) else { continue };
        let mut is_open = true;
        while is_open && trial.goes_on() {
            let ids: Vec<_> = (0..PIPELINE).map(|_| pick_row(&mut rng)).collect();
            let (answered, least_pause) = match style {
                Style::Pipelined => (line.read_each(&ids), 0),
                Style::Single => (line.read(&ids[..1], false), 1),
                Style::Mixed if rng.bool() => (line.read(&ids[..1], true), 2),
                Style::Mixed => (line.read(&ids[..rng.usize(2..PIPELINE)], rng.u8(..4) == 0), 2),
                Style::Queries if rng.u8(..6) == 0 => {
                    (clock::read(&mut line, rng.bool(), rng.u8(..8) == 0), 1)
                }
                Style::Queries => (line.query(&pick_query(trial, &mut rng), rng.u8(..8) == 0), 1),
                Style::Users => (users::read(&mut line, &Ask::any(&mut rng), rng.u8(..8) == 0), 1),
            };
            is_open = answered.is_some();
            sleep(pause.max(Duration::from_millis(least_pause)));
        }
    }
}

/// A connection to one instance. Its methods return `None` once that has died.
pub struct Line<'a> {
    pub trial: &'a Trial,
    pub instance: Arc<Instance>,
    client: Client,
}

impl<'a> Line<'a> {
    /// Rests for a moment if the gateway is dead.
    pub fn open(trial: &'a Trial, gateway: usize) -> Option<Self> {
        let connect = |instance: Arc<Instance>| {
            Some(Self { trial, client: Client::connect(instance.address).ok()?, instance })
        };
        let line = trial.stage.gateways[gateway].instance().and_then(connect);
        if line.is_none() {
            sleep(Duration::from_millis(20));
        }
        line
    }

    pub fn send(&mut self, request: impl Into<Request>) -> Option<Reply> {
        let reply = self.client.try_send(request);
        self.heard(reply)
    }

    /// Reads one row, or several as a batch, and has the reply judged.
    pub fn read(&mut self, ids: &[u64], is_strict: bool) -> Option<()> {
        let request = Request::from(match ids {
            [id] => format!("/{}/{id}", table(*id)),
            _ => batch("products", ids.iter().copied()),
        });
        self.ask(request, is_strict, |checker, question, reply| checker.judge_rows(question, ids, reply))
    }

    /// Reads a list or a joined document, and has the reply judged.
    pub fn query(&mut self, query: &Query, is_strict: bool) -> Option<()> {
        let request = query.request(self.instance.name_column());
        self.ask(request, is_strict, |checker, question, reply| checker.judge_query(question, query, reply))
    }

    pub fn ask(
        &mut self,
        request: Request,
        is_strict: bool,
        judge: impl Fn(&Checker, &Question, &Reply),
    ) -> Option<()> {
        let (known, sent) = (self.instance.known(), self.trial.journal.now());
        let reply = self.send(if is_strict { request.strict() } else { request })?;
        judge(&self.trial.checker, &Question { instance: &self.instance, is_strict, sent, known }, &reply);
        Some(())
    }

    /// Sends a request for each row at once, and has each reply judged.
    fn read_each(&mut self, ids: &[u64]) -> Option<()> {
        let mut requests = String::new();
        for id in ids {
            write!(requests, "GET /products/{id} HTTP/1.1\r\nHost: levee\r\n\r\n").unwrap();
        }
        let (known, sent) = (self.instance.known(), self.trial.journal.now());
        self.client.write(requests.as_bytes()).ok()?;
        for ids in ids.chunks(1) {
            let reply = self.client.try_reply();
            let reply = self.heard(reply)?;
            let question = Question { instance: &self.instance, is_strict: false, sent, known };
            self.trial.checker.judge_rows(&question, ids, &reply);
        }
        Some(())
    }

    fn heard(&self, reply: io::Result<Reply>) -> Option<Reply> {
        if reply
            .as_ref()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut))
        {
            self.trial
                .journal
                .convict(&format!("{} gave no reply in {PATIENCE:?}", self.instance), Vec::new());
        }
        reply.ok()
    }
}
