//! What each handler of a read is given: the settings, the resource and the client.

use std::sync::Arc;

use crate::admission::Client;
use crate::http::ApiState;
use crate::registry::Resource;

#[derive(Clone, Copy)]
pub struct ReadCall<'a> {
    pub state: &'a Arc<ApiState>,
    pub resource: &'a Arc<Resource>,
    /// Whose rate limit it counts against. `None` if that client is exempt.
    pub client: Option<Client>,
}

/// A [`ReadCall`] for a reply that has to wait.
pub struct KeptCall(Arc<ApiState>, Arc<Resource>, Option<Client>);

impl KeptCall {
    pub fn call(&self) -> ReadCall<'_> {
        ReadCall { state: &self.0, resource: &self.1, client: self.2 }
    }
}

impl ReadCall<'_> {
    pub fn keep(self) -> KeptCall {
        KeptCall(self.state.clone(), self.resource.clone(), self.client)
    }
}
