//! What one stream may watch, under the settings of the moment and while its reader's groups stay the same.

use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::request::Parts;
use futures_util::FutureExt;
use futures_util::future::select_all;
use tokio::time::timeout;

use crate::admission::{BUDGET, Client, Share, Ticket};
use crate::cache::{Failure, Framing, Subject};
use crate::http::access::{Halt, Requester};
use crate::http::api::call::ReadCall;
use crate::http::api::posted::PostedArguments;
use crate::http::api::read::MISS_COST;
use crate::http::api::reply::HELD_FROM;
use crate::http::api::resolve::{Entries, resolve};
use crate::http::problem::Problem;
use crate::http::route::Read;
use crate::live::{Doubt, Live, Message, Subscription, Value, Watched};
use crate::model::Scope;

/// Each stream may hold this much of its request and its query outside the budget.
const FREE_BYTES: usize = 6 << 10;
/// A value that turns out to be the same is no change, so whoever waits for a newer one looks again this often.
const LOOK_INTERVAL: Duration = Duration::from_millis(20);

pub struct Permit {
    value: Subscription,
    /// Each list of groups and each pass that its plan was made with, and what that said.
    groups: Vec<(Subscription, Scope)>,
    /// When its token expires, in seconds of Unix time.
    pub expires_at: Option<u64>,
    client: Option<Client>,
    /// A large value counts against each client who watches it.
    held: Option<Ticket>,
    /// Its value is newer than its rights, which are being loaded again.
    is_withheld: bool,
    _share: Option<Share>,
}

impl Permit {
    /// Resolves the request as if it had just come. The `payer` pays for new watchers.
    pub async fn new(
        live: &Arc<Live>,
        call: ReadCall<'_>,
        payer: Option<Client>,
        read: &Read,
        head: &Parts,
    ) -> Result<Self, Problem> {
        let (mut requester, mut groups, arrival) =
            (Requester::of_stream(call.state, &head.headers), Vec::new(), Instant::now());
        let pay = || call.state.layers.limiter.charge(payer, MISS_COST);
        let plan = loop {
            match resolve(call, read, head, &mut requester, Entries::One) {
                Ok(plan) => break plan,
                Err(Halt::Right(right)) => {
                    let watched = Watched {
                        subject: right.subject.clone(),
                        framing: Framing::Bare,
                        client: right.client,
                    };
                    let mut subscription = live.subscribe(&right.cache, watched, pay)?;
                    let scope =
                        first_value(live, &mut subscription, arrival).await?.groups.ok_or(Doubt::Blind)?;
                    requester.learn(right, scope.clone());
                    groups.push((subscription, scope));
                }
                Err(halt) => requester.overcome(halt).await?,
            }
        };

        let subject = plan.only_subject()?.clone();
        let query_bytes = if let Subject::Query(query) = &subject { query.weight() } else { 0 };
        let header_bytes: usize = head.headers.values().map(|value| value.len()).sum();
        let posted_bytes = head.extensions.get().map_or(0, |PostedArguments(json)| json.len());
        let bytes = query_bytes + header_bytes + posted_bytes + head.uri.query().map_or(0, str::len);
        let share =
            bytes.checked_sub(FREE_BYTES).map(|more| BUDGET.spare(more).ok_or_else(Problem::out_of_memory));
        let is_listed = plan.as_list.is_some_and(|options| !options.wants_object);
        let framing = if is_listed { Framing::InArray } else { Framing::Bare };
        Ok(Self {
            _share: share.transpose()?,
            value: live.subscribe(
                &call.resource.cache,
                Watched { subject, framing, client: plan.client },
                pay,
            )?,
            expires_at: requester.user().map(|user| user.expires_at),
            client: plan.client,
            held: None,
            is_withheld: false,
            groups,
        })
    }

    /// Waits until its value is as good as an ordinary read's that arrived at `arrival`.
    pub async fn await_value(&mut self, live: &Live, arrival: Instant) -> Result<(), Doubt> {
        first_value(live, &mut self.value, arrival).await.map(drop)
    }

    /// Whether its reader's groups have changed or are in doubt, so that it must be resolved again.
    pub fn is_outdated(&mut self) -> bool {
        self.groups.iter_mut().any(|(subscription, then)| {
            !matches!(&*subscription.borrow_and_update(), Value::Current(now) if now.groups.as_ref() == Some(then))
        })
    }

    /// What Postgres has said, if it no longer lets its reader read this.
    pub fn denial(&self) -> Option<Failure> {
        match &*self.value.borrow() {
            Value::Doubted(Doubt::Failed(denial @ Failure::Denied { .. })) => Some(denial.clone()),
            _ => None,
        }
    }

    /// The commit that changed the value may have withdrawn the right to it. So it is pending until that is known.
    pub fn value(&mut self, live: &Live) -> Result<Value, Problem> {
        let value = self.value.borrow_and_update().clone();
        self.held = None;
        let holds_for = |message: &Message, (subscription, then): &(Subscription, Scope)| {
            matches!(&*subscription.borrow(), Value::Current(right)
                if right.groups.as_ref() == Some(then) && live.confirm(right, message.read_at()))
        };
        self.is_withheld = matches!(&value, Value::Current(message) if !self.groups.iter().all(|right| holds_for(message, right)));
        if self.is_withheld {
            return Ok(Value::Pending);
        }
        if let Value::Current(Message { event, .. }) = &value
            && event.len() >= HELD_FROM
        {
            self.held =
                Some(BUDGET.watch_for(self.client, event.len()).ok_or_else(Problem::client_out_of_memory)?);
        }
        Ok(value)
    }

    /// Completes when [`Self::value`] or [`Self::is_outdated`] may give something new.
    pub async fn changed(&mut self) {
        let all = self.groups.iter_mut().map(|(groups, _)| groups).chain([&mut self.value]);
        // A watcher outlives its subscriptions.
        let changed = select_all(all.map(|subscription| subscription.changed().boxed()));
        if self.is_withheld { drop(timeout(LOOK_INTERVAL, changed).await) } else { drop(changed.await) }
    }
}

/// A watcher that others keep going may be behind a write that this client has just made, and is then waited for.
async fn first_value(
    live: &Live,
    subscription: &mut Subscription,
    arrival: Instant,
) -> Result<Message, Doubt> {
    loop {
        let value = subscription.borrow_and_update().clone();
        match value {
            Value::Current(message) if live.confirm(&message, arrival) => return Ok(message),
            Value::Doubted(doubt) => return Err(doubt),
            Value::Current(_) => drop(timeout(LOOK_INTERVAL, subscription.changed()).await),
            Value::Pending => drop(subscription.changed().await),
        }
    }
}
