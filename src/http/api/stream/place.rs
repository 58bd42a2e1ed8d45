//! Each watch holds one place, of the gateway's and of its client's, whichever kind of stream carries it.

use std::time::Duration;

use metrics::Gauge;

use crate::admission::{Charge, Client, Ticket};
use crate::http::Api;
use crate::http::api::call::ReadCall;
use crate::http::problem::Problem;

/// One open watch, until it is dropped.
pub struct StreamPlace {
    _ticket: Ticket,
    gauge: Gauge,
}

impl StreamPlace {
    pub fn take(api: &Api, call: ReadCall, client: Option<Client>) -> Result<Self, Problem> {
        let ticket = api.streams.try_take(charge(call, client), 1);
        Ok(Self::new(call, ticket.ok_or_else(|| refusal(api, call, client))?))
    }

    /// The same, after waiting for up to `patience`.
    pub async fn wait_for(
        api: &Api,
        call: ReadCall<'_>,
        client: Option<Client>,
        patience: Duration,
    ) -> Result<Self, Problem> {
        let ticket = api.streams.take(charge(call, client), patience).await;
        Ok(Self::new(call, ticket.ok_or_else(|| refusal(api, call, client))?))
    }

    fn new(call: ReadCall, ticket: Ticket) -> Self {
        call.resource.streams.increment(1);
        Self { _ticket: ticket, gauge: call.resource.streams.clone() }
    }
}

impl Drop for StreamPlace {
    fn drop(&mut self) {
        self.gauge.decrement(1);
    }
}

fn charge(call: ReadCall, client: Option<Client>) -> Charge {
    Charge::up_to(call.state.config.server.max_streams_per_client, client)
}

fn refusal(api: &Api, call: ReadCall, client: Option<Client>) -> Problem {
    let (most, most_per_client) = (call.state.most_streams, call.state.config.server.max_streams_per_client);
    if api.streams.is_within_parts(&charge(call, client)) {
        let detail = format!("this gateway takes no more than {most} watches; try again shortly");
        Problem::unavailable("too_many_streams", detail)
    } else {
        Problem::too_many_streams(format!(
            "you have {most_per_client} watches open, which is server.max_streams_per_client"
        ))
    }
}
