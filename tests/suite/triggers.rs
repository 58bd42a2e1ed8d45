//! Writes beside the application's own triggers, rules and constraints.
