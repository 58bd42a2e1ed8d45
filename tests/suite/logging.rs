//! Logs never hold up a request.
