//! One run: starts the readers, writers and faults, and ends them all.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::RwLock;

use crate::checker::Checker;
use crate::journal::{Journal, Report};
use crate::readers::{self, Style};
use crate::rights::Rights;
use crate::sql::Sql;
use crate::stage::{CRAMPED, GATEWAYS, Stage, Subject};
use crate::users::{self, Author};
use crate::writers::{self, Writer};
use crate::{faults, sale, subscribers};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Length {
    Time(Duration),
    Replies(u64),
    /// Until each kind of fault has come and gone.
    EveryFault,
}

pub struct Trial {
    pub seed: u64,
    pub stage: Stage,
    pub checker: Checker,
    pub rights: Rights,
    pub journal: Arc<Journal>,
    /// Shared by each write to a row, and taken alone by whatever changes all rows. That keeps
    /// the writes to a row in a known order.
    pub writing: RwLock<()>,
    is_over: AtomicBool,
}

/// Ends the run when any of its threads ends, as by a panic.
struct Curtain<'a>(&'a Trial);

impl Trial {
    /// Readers rest for `pause` between their requests.
    pub fn run(subject: Subject, seed: u64, length: Length, pause: Duration) -> Report {
        let stage = Stage::new(subject);
        let journal = Arc::new(Journal::new());
        let checker = Checker::new(journal.clone());
        let trial = &Self {
            seed,
            stage,
            checker,
            rights: Rights::new(),
            journal,
            writing: RwLock::new(()),
            is_over: false.into(),
        };
        trial.sweep("the fixture");

        let mut seeds = Rng::with_seed(seed);
        let took = thread::scope(|scope| {
            let _curtain = Curtain(trial);
            let mut cast = |part: Box<dyn FnOnce(Rng) + Send>| {
                let rng = seeds.fork();
                scope.spawn(move || {
                    let _curtain = Curtain(trial);
                    part(rng);
                });
            };
            for lane in faults::LANES {
                cast(Box::new(move |rng| faults::inflict(trial, lane, rng)));
            }
            for index in 0..writers::WRITERS {
                cast(Box::new(move |rng| Writer::new(trial, index, rng).work()));
            }
            for gateway in 0..GATEWAYS {
                let styles: &[Style] = match (subject, gateway) {
                    (Subject::Baseline, _) => &[Style::Pipelined, Style::Single],
                    // Its reads cost the most, and would take the processor from all the others.
                    (_, CRAMPED) => &[Style::Single, Style::Single, Style::Single, Style::Mixed],
                    _ => &[Style::Pipelined, Style::Pipelined, Style::Pipelined, Style::Single, Style::Mixed],
                };
                let queries: &[Style] =
                    if subject == Subject::Levee { &[Style::Queries, Style::Users] } else { &[] };
                for &style in styles.iter().chain(queries) {
                    cast(Box::new(move |rng| readers::read(trial, gateway, style, pause, rng)));
                }
            }
            if subject == Subject::Levee {
                cast(Box::new(move |_| sale::hold_sales(trial)));
                cast(Box::new(move |rng| users::manage_teams(trial, rng)));
                for gateway in 0..GATEWAYS {
                    cast(Box::new(move |rng| Author::new(trial, gateway, rng).work()));
                    cast(Box::new(move |rng| subscribers::subscribe(trial, gateway, rng)));
                }
            }
            trial.watch(length)
        });
        trial.journal.report(seed, took)
    }

    /// Records what the primary holds as a write to every row. The caller keeps the writers out.
    pub fn sweep(&self, how: &'static str) {
        let sql = &mut Sql::new(&self.stage);
        writers::sweep(self, sql, how, "");
        users::sweep(self, sql, how, "");
    }

    fn watch(&self, length: Length) -> Duration {
        let mut next_progress = PROGRESS_INTERVAL;
        loop {
            let (now, judged) = (self.journal.now(), self.journal.judged());
            let is_done = match length {
                Length::Time(time) => now >= time,
                Length::Replies(replies) => judged >= replies,
                Length::EveryFault => self.journal.kinds_of_fault() == faults::LANES.concat().len(),
            };
            if is_done || !self.goes_on() {
                return now;
            }
            if now >= next_progress {
                println!("{now:.0?}: {judged} replies judged");
                next_progress += PROGRESS_INTERVAL;
            }
            thread::sleep(Duration::from_millis(20));
        }
    }

    pub fn goes_on(&self) -> bool {
        !self.is_over.load(Relaxed) && !self.journal.has_violation()
    }
}

impl Drop for Curtain<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, Relaxed);
    }
}
