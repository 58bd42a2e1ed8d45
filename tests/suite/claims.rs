//! JWTs as identity providers issue them.
