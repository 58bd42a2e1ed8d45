//! Every change shows within the bound: the trigger, the log and the epoch.

mod capture;
mod changes;
mod columns;
mod log;
mod polls;
mod promise;
mod settings;
mod shipped;
