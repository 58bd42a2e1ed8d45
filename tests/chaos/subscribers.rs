//! The subscribers, which watch rows and queries, some as users. The last event of each must be within the bound, or `stale`.
//!
//! A paused or starved gateway sends nothing, and no promise can cover that. So an old value counts against a
//! stream only if it is still the last event after the gateway has shown several times that it runs.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use crate::checker::version;
use crate::harness::{Event, Events, Reply};
use crate::history::{Demand, Time, Value};
use crate::journal::Count;
use crate::queries::Query;
use crate::readers::Line;
use crate::rights::Demands;
use crate::shop::{pick_row, table};
use crate::snapshot::{Claim, Shown};
use crate::stage::MAX_LAG;
use crate::teams::{Ask, Sight, token};
use crate::trial::Trial;

const STREAMS: usize = 18;
const LOOK_INTERVAL: Duration = Duration::from_millis(40);
/// So many times a gateway must answer, at that interval, while it leaves an old value standing.
const SIGNS_OF_LIFE: usize = 5;

enum Watched {
    Row(u64),
    Query(Query),
    Owned(Ask),
}

/// What an event says.
enum Said {
    Shop(Claim),
    Owned(Ask, Sight),
}

struct Subscriber {
    watched: Watched,
    path: String,
    events: Events,
    opened: Time,
    /// The last event, unless that was `stale`.
    value: Option<LastValue>,
}

struct LastValue {
    said: Said,
    text: String,
    received: Time,
    /// When it was first found to be older than the bound, and how often since.
    overdue: Option<(Time, usize)>,
}

pub fn subscribe(trial: &Trial, gateway: usize, mut rng: Rng) {
    while trial.goes_on() {
        let Some(mut line) = Line::open(trial, gateway) else { continue };
        let mut subscribers = Vec::new();
        while trial.goes_on() && line.send("/alive").is_some() {
            if subscribers.len() < STREAMS {
                subscribers.extend(Subscriber::open(&line, &mut rng));
            } else if rng.u8(..10) == 0 {
                subscribers.swap_remove(rng.usize(..STREAMS));
            }
            subscribers.retain_mut(|subscriber| subscriber.look(trial, &line).is_some());
            sleep(LOOK_INTERVAL);
        }
    }
}

impl Subscriber {
    fn open(line: &Line, rng: &mut Rng) -> Option<Self> {
        let watched = match Query::any(rng) {
            _ if rng.u8(..3) == 0 => Watched::Owned(Ask::any(rng)),
            _ if rng.u8(..3) == 0 => Watched::Row(pick_row(rng)),
            Query::List { selection, embeds_shelf, from, .. } => {
                Watched::Query(Query::List { selection, embeds_shelf, from, is_counted: false })
            }
            query => Watched::Query(query),
        };
        let path = match &watched {
            Watched::Row(id) => format!("/{}/{id}", table(*id)),
            Watched::Query(query) => query.path(line.instance.name_column()),
            Watched::Owned(ask) => ask.path(),
        };
        let request = match &watched {
            Watched::Owned(ask) => format!("{path}&access_token={}", token(ask.user)),
            _ => path.clone(),
        };
        let opened = line.trial.journal.now();
        let events = Events::try_open(line.instance.address, &request).ok()?;
        Some(Self { events, opened, watched, path, value: None })
    }

    /// Takes what has arrived, and judges the last event. `None` once the stream has ended.
    fn look(&mut self, trial: &Trial, line: &Line) -> Option<()> {
        let (journal, sent) = (&trial.journal, trial.journal.now());
        let promise = "invariant 1: a stream's last event is older than the bound, and is not stale";
        let who = || format!("{}, watched at {},", line.instance, self.path);
        for event in self.events.arrived().ok()?.into_iter().filter(|event| event.kind != "alive") {
            self.value = None;
            if event.kind == "stale" {
                journal.add(Count::StaleEvents, 1);
                continue;
            }
            journal.add(Count::Messages, 1);
            journal.add(Count::UserMessages, matches!(self.watched, Watched::Owned(_)).into());
            let Some(said) = self.watched.said(&event) else {
                journal.convict(
                    "an event that docs/live.md does not allow",
                    vec![(sent, format!("{} sends {event:?}", who()))],
                );
                return None;
            };
            let value =
                LastValue { said, text: event.data.to_string(), received: journal.now(), overdue: None };
            // However long it took to arrive, it is no older than a read that was sent when the stream was opened.
            value.hold_to(trial, &value.demand(self.opened), promise, who);
            self.value = Some(value);
        }
        let Some(value) = &mut self.value else { return Some(()) };
        let (since, looks) = value.overdue.unwrap_or((sent, 0));
        let demand = value.demand(since);
        if !value.is_right(trial, &demand) {
            value.overdue = Some((since, looks + 1));
        }
        if looks >= SIGNS_OF_LIFE {
            value.hold_to(trial, &demand, promise, who);
        }
        Some(())
    }
}

impl LastValue {
    /// What it must reflect if it is the last event at `moment`. A value that has come back since it was received
    /// is not sent again, so any commit up to that moment may explain it.
    fn demand(&self, moment: Time) -> Demand {
        let (received, promised) = (self.received.max(moment), moment.saturating_sub(MAX_LAG));
        Demand { sent: received, received, promised, known: Time::ZERO, instance: None }
    }

    fn is_right(&self, trial: &Trial, demand: &Demand) -> bool {
        match &self.said {
            Said::Shop(claim) => trial.checker.is_right(claim, demand),
            Said::Owned(ask, sight) => {
                trial.rights.judge(ask, sight, &Demands { rows: *demand, seats: *demand }, "").is_ok()
            }
        }
    }

    fn hold_to(&self, trial: &Trial, demand: &Demand, promise: &'static str, who: impl Fn() -> String) {
        match &self.said {
            Said::Shop(claim) => {
                trial.checker.hold_claim_to(claim, demand, promise, who, || self.text.clone())
            }
            Said::Owned(ask, sight) => {
                if let Err(wrong) =
                    trial.rights.judge(ask, sight, &Demands { rows: *demand, seats: *demand }, promise)
                {
                    let event = format!("{} has last sent user {} {}  <-- wrong", who(), ask.user, self.text);
                    trial.rights.convict(&trial.journal, ask.user, wrong, vec![(demand.received, event)]);
                }
            }
        }
    }
}

impl Watched {
    /// `None` if the event is no value of it, whatever the rows were.
    fn said(&self, event: &Event) -> Option<Said> {
        match self {
            Self::Owned(ask) => Some(Said::Owned(ask.clone(), ask.sight(&event.data)?)),
            &Self::Row(id) => {
                let name = event.data["name"].as_str().or(event.data["label"].as_str());
                let value = if event.data.is_null() { None } else { Some(version(name?)?) };
                Some(Said::Shop(Claim {
                    shown: vec![Shown { id, value: Value(value), place: None }],
                    page: None,
                }))
            }
            Self::Query(query) => {
                let mut claim = query.claim(&Reply {
                    status: if event.data.is_null() { 404 } else { 200 },
                    headers: vec![("content-range".into(), "*/*".into())],
                    body: event.data.to_string(),
                    bytes: Vec::new(),
                })?;
                // An event does not say whether a next page follows.
                claim.page.iter_mut().for_each(|page| page.has_more = None);
                Some(Said::Shop(claim))
            }
        }
    }
}
